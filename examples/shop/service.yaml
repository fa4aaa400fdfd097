Parameters:
  Release: {Type: String}
  SubnetId: {Type: String}
  Table: {Type: String}
  Queue: {Type: String}

Resources:
  # Each release has settings of its own. The last one's stay until the commit.
  Settings:
    Type: AWS::SSM::Parameter
    Properties:
      Name: !Sub /${AWS::StackName}/release-${Release}
      Type: StringList
      Value: !Sub ${SubnetId},${Table},${Queue}
  Errors:
    Type: AWS::CloudWatch::Alarm
    Properties:
      Namespace: shop
      MetricName: Errors
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold

Outputs:
  Settings: {Value: !Ref Settings}
