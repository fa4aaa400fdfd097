Description: A state machine, with a schedule in a group of its own.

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
            Principal: {Service: [states.amazonaws.com, scheduler.amazonaws.com]}

  Machine:
    Type: AWS::StepFunctions::StateMachine
    Properties:
      RoleArn: !GetAtt Role.Arn
      DefinitionSubstitutions: {Result: !Sub "v${Version}"}
      Definition:
        StartAt: Only
        States:
          Only: {Type: Pass, Result: "${Result}", End: true}

  Group:
    Type: AWS::Scheduler::ScheduleGroup
    Properties: {Name: !Ref AWS::StackName}

  Schedule:
    Type: AWS::Scheduler::Schedule
    Properties:
      GroupName: !Ref Group
      State: DISABLED
      ScheduleExpression: !Sub rate(1${Version} days)
      FlexibleTimeWindow: {Mode: "OFF"}
      Target: {Arn: !Ref Machine, RoleArn: !GetAtt Role.Arn}

  Failure:
    Type: Belay::Exec::Command
    Condition: Fails
    DependsOn: [Schedule]
    Properties: {Create: exit 1, Delete: exit 0}
