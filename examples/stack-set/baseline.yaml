# belay set deploy baseline examples/stack-set/baseline.yaml \
#   --accounts 111111111111,222222222222 --regions us-east-1,eu-west-1 --atomic
Description: What every account has in every region

Parameters:
  RetentionDays:
    Type: Number
    Default: 90

Resources:
  Audit:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: /baseline/audit
      RetentionInDays: !Ref RetentionDays

  Alerts:
    Type: AWS::SNS::Topic

  Pointer:
    Type: AWS::SSM::Parameter
    Properties:
      Name: /baseline/log-group
      Type: String
      Value: !Ref Audit

Outputs:
  Alerts:
    Value: !Ref Alerts
