terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "subnet" {
  type    = string
  default = "10.0.1.0/24"
}

resource "aws_vpc" "main" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "service" {
  vpc_id     = aws_vpc.main.id
  cidr_block = var.subnet

  lifecycle {
    create_before_destroy = true
  }
}

output "subnet_id" {
  value = aws_subnet.service.id
}
