"""Answers a custom resource's request, as the module that CloudFormation gives inline code does."""

import json
import urllib.request

SUCCESS = "SUCCESS"
FAILED = "FAILED"


def send(
    event, context, responseStatus, responseData, physicalResourceId=None, noEcho=False, reason=None
):
    answer = {
        "Status": responseStatus,
        "Reason": reason or f"See the CloudWatch log stream {context.log_stream_name}",
        "PhysicalResourceId": physicalResourceId or context.log_stream_name,
        "StackId": event["StackId"],
        "RequestId": event["RequestId"],
        "LogicalResourceId": event["LogicalResourceId"],
        "NoEcho": noEcho,
        "Data": responseData,
    }
    body, headers = json.dumps(answer).encode(), {"Content-Type": ""}
    request = urllib.request.Request(event["ResponseURL"], body, headers, method="PUT")
    try:
        urllib.request.urlopen(request).close()
    except OSError as error:
        # Raising would make Lambda run the whole handler again.
        print(f"The answer could not be sent: {error}")
