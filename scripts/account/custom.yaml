Description: A custom resource, whose function has a role that is just as new.

Parameters:
  Version: {Type: Number}

Conditions:
  Fails: !Equals [!Ref Version, "3"]

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: lambda.amazonaws.com}

  Handler:
    Type: AWS::Lambda::Function
    Properties:
      Role: !GetAtt Role.Arn
      Runtime: python3.13
      Handler: index.handler
      Timeout: 30
      Code:
        ZipFile: |
          import cfnresponse

          def handler(event, context):
              cfnresponse.send(event, context, cfnresponse.SUCCESS, {}, "made")

  Custom:
    Type: Custom::Check
    Properties: {ServiceToken: !GetAtt Handler.Arn, ServiceTimeout: 120, Version: !Ref Version}

  Failure:
    Type: Belay::Exec::Command
    Condition: Fails
    DependsOn: [Custom]
    Properties: {Create: exit 1, Delete: exit 0}
