// Answers a custom resource's request, as the module that CloudFormation gives inline code does.

exports.SUCCESS = "SUCCESS";
exports.FAILED = "FAILED";

exports.send = (event, context, responseStatus, responseData, physicalResourceId, noEcho) => {
  const body = JSON.stringify({
    Status: responseStatus,
    Reason: `See the CloudWatch log stream ${context.logStreamName}`,
    PhysicalResourceId: physicalResourceId || context.logStreamName,
    StackId: event.StackId,
    RequestId: event.RequestId,
    LogicalResourceId: event.LogicalResourceId,
    NoEcho: noEcho || false,
    Data: responseData,
  });
  const client = require(event.ResponseURL.startsWith("https:") ? "https" : "http");
  const headers = { "content-type": "", "content-length": Buffer.byteLength(body) };
  return new Promise((resolve) => {
    // Failing would make Lambda run the whole handler again.
    const end = (problem) => {
      if (problem) console.log(`The answer could not be sent: ${problem}`);
      context.done?.();
      resolve();
    };
    client
      .request(event.ResponseURL, { method: "PUT", headers }, (reply) => {
        reply.resume();
        end(reply.statusCode >= 300 && `HTTP status ${reply.statusCode}`);
      })
      .on("error", end)
      .end(body);
  });
};
