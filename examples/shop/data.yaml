Parameters:
  RetentionSeconds: {Type: Number, Default: 86400}

Resources:
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
  Jobs:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: !Ref RetentionSeconds

Outputs:
  Table: {Value: !Ref Orders}
  Queue: {Value: !Ref Jobs}
