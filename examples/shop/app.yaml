# Three stacks in two regions that commit together, and only if the service works.
#
#   belay app deploy shop examples/shop/app.yaml
Parameters:
  Env: {Type: String, Default: dev}
  Release: {Type: String, Default: "1"}
  RetentionSeconds: {Type: Number, Default: 86400}
  Subnet: {Type: String, Default: 10.0.1.0/24}
  Bake: {Type: String, Default: 1m}

Stacks:
  Network:
    Name: !Sub shop-network-${Env}
    Source: network
    Parameters: {subnet: !Ref Subnet}
  Data:
    Name: !Sub shop-data-${Env}
    Source: data.yaml
    Parameters: {RetentionSeconds: !Ref RetentionSeconds}
  Service:
    Name: !Sub shop-service-${Env}
    Source: service.yaml
    Region: eu-west-1
    Parameters:
      Release: !Ref Release
      SubnetId: !GetAtt Network.subnet_id
      Table: !GetAtt Data.Table
      Queue: !GetAtt Data.Queue

Verify:
  Commands: [./smoke-test]
  Alarms: [Service.Errors]
  Bake: !Ref Bake
