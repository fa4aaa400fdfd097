Description: A bucket that one account may read. With `-p Reader=*`, ./check refuses the plan.
Parameters:
  Reader: {Type: String, Default: "arn:aws:iam::111111111111:root"}
Resources:
  Pages:
    Type: AWS::S3::Bucket
  Readers:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Pages
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Ref Reader}
            Action: s3:GetObject
            Resource: !Sub ${Pages.Arn}/*
Outputs:
  Bucket: {Value: !Ref Pages}
