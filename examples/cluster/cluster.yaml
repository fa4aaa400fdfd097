Description: Five nodes, each a real local process, that must all join a cluster. It needs no cloud account.

Parameters:
  FailingNode:
    Description: The node that starts but fails to join, or "none"
    Type: String
    Default: none
    AllowedValues: [none, "1", "2", "3", "4", "5"]
  Folder:
    Description: Where the nodes keep their files; it must not exist yet
    Type: String
    Default: run

Resources:
  Home:
    Type: Belay::Local::Directory
    Properties:
      Path: !Ref Folder

  Node1:
    Type: Belay::Exec::Command
    Properties: &node
      Create: sh node.sh start
      Check: sh node.sh check
      Delete: sh node.sh stop
      TimeoutSeconds: 30
      Environment: &environment
        NODE: 1
        CLUSTER: !Ref Home
        FAILING: !Ref FailingNode

  # The others join through the first, all at once.
  Node2:
    Type: Belay::Exec::Command
    DependsOn: Node1
    Properties: {<<: *node, Environment: {<<: *environment, NODE: 2}}
  Node3:
    Type: Belay::Exec::Command
    DependsOn: Node1
    Properties: {<<: *node, Environment: {<<: *environment, NODE: 3}}
  Node4:
    Type: Belay::Exec::Command
    DependsOn: Node1
    Properties: {<<: *node, Environment: {<<: *environment, NODE: 4}}
  Node5:
    Type: Belay::Exec::Command
    DependsOn: Node1
    Properties: {<<: *node, Environment: {<<: *environment, NODE: 5}}

  Members:
    Type: Belay::Local::File
    Properties:
      Path: !Sub ${Home}/members
      Content: !Sub |
        ${Node1.Pid} ${Node2.Pid} ${Node3.Pid} ${Node4.Pid} ${Node5.Pid}

Outputs:
  Members:
    Description: A file with the nodes' process ids
    Value: !Ref Members
