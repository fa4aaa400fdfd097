# A cluster of local processes. It is plain Terraform, and needs no provider.
#
#   belay deploy nodes examples/terraform -p nodes=5 -p failing_node=3 --yes   # leaves no node
#   belay deploy nodes examples/terraform -p nodes=2 --yes
#   belay deploy nodes examples/terraform -p nodes=5 -p failing_node=4 --yes   # leaves those two
#   belay destroy nodes --yes

variable "nodes" {
  description = "How many nodes the cluster has."
  type        = number
  default     = 3
}

variable "failing_node" {
  description = "The number of a node that starts and then fails to join, or 0 for none."
  type        = number
  default     = 0
}

resource "terraform_data" "node" {
  for_each = toset([for index in range(var.nodes) : tostring(index + 1)])
  input    = { pidfile = abspath("${path.module}/node-${each.key}.pid") }

  provisioner "local-exec" {
    command     = "sh ${path.module}/node.sh start"
    environment = { NODE = each.key, PIDFILE = self.input.pidfile, FAILING = var.failing_node }
  }

  provisioner "local-exec" {
    when        = destroy
    command     = "sh ${path.module}/node.sh stop"
    environment = { PIDFILE = self.input.pidfile }
  }
}

output "pidfiles" {
  value = [for node in terraform_data.node : node.output.pidfile]
}
