Description: >-
  What an environment shares: two roles that other stacks refer to by name, and so are retained,
  a log group, and a parameter that says where to find them. Destroy it and deploy it again, and
  belay adopts the roles instead of failing on their names.

Parameters:
  Environment:
    Type: String
    Default: dev
    AllowedPattern: "[a-z][a-z0-9-]*"
  SessionSeconds:
    Description: How long a deployer's session may last
    Type: Number
    Default: 3600
    MinValue: 3600
    MaxValue: 43200

Resources:
  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /${Environment}/services
      RetentionInDays: 14

  ServiceRole:
    Type: AWS::IAM::Role
    DeletionPolicy: Retain
    Properties:
      RoleName: !Sub ${Environment}-service
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: write-logs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn

  DeployerRole:
    Type: AWS::IAM::Role
    DeletionPolicy: Retain
    Properties:
      RoleName: !Sub ${Environment}-deployer
      MaxSessionDuration: !Ref SessionSeconds
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: pass-service-role
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt ServiceRole.Arn

  Roles:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /${Environment}/roles
      Type: StringList
      Value: !Join [",", [!GetAtt ServiceRole.Arn, !GetAtt DeployerRole.Arn]]

Outputs:
  DeployerRole:
    Value: !GetAtt DeployerRole.Arn
