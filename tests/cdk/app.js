// Writes the tests' assemblies into the current folder. Loading the library is most of the cost,
// so one run makes them all.
const fs = require("fs");
const cdk = require("aws-cdk-lib/core");
const dynamodb = require("aws-cdk-lib/aws-dynamodb");
const ec2 = require("aws-cdk-lib/aws-ec2");
const images = require("aws-cdk-lib/aws-ecr-assets");
const lambda = require("aws-cdk-lib/aws-lambda");
const s3 = require("aws-cdk-lib/aws-s3");
const assets = require("aws-cdk-lib/aws-s3-assets");
const sqs = require("aws-cdk-lib/aws-sqs");
const ssm = require("aws-cdk-lib/aws-ssm");

function synthesize(outdir, build, context) {
  const app = new cdk.App({ outdir, analyticsReporting: true, context });
  build(app);
  app.synth();
}

function folder(name, file, text) {
  fs.mkdirSync(name);
  fs.writeFileSync(`${name}/${file}`, text);
  return name;
}

function parameter(scope, parameterName, stringValue) {
  new ssm.StringParameter(scope, "Parameter", { parameterName, stringValue });
}

// Two stacks, where the second uses the first's table, queue and bucket.
function shop(app, version, failing) {
  const removalPolicy = cdk.RemovalPolicy.DESTROY;
  const data = new cdk.Stack(app, "Data", { tags: { team: "storage" } });
  const table = new dynamodb.Table(data, "Orders", {
    partitionKey: { name: "id", type: dynamodb.AttributeType.STRING },
    billingMode: dynamodb.BillingMode.PAY_PER_REQUEST,
    removalPolicy,
  });
  const bucket = new s3.Bucket(data, "Receipts", { removalPolicy });
  const queue = new sqs.Queue(data, "Jobs", { visibilityTimeout: cdk.Duration.minutes(version) });

  const service = new cdk.Stack(app, "Service", { stackName: "shop-service" });
  const worker = new lambda.Function(service, "Worker", {
    runtime: lambda.Runtime.PYTHON_3_12,
    handler: "index.handler",
    code: lambda.Code.fromAsset(folder(`code${version}`, "index.py", `VERSION = ${version}`)),
    timeout: cdk.Duration.seconds(version),
    environment: { TABLE: table.tableName, QUEUE: queue.queueUrl },
  });
  table.grantReadWriteData(worker);
  bucket.grantRead(worker);
  queue.grantSendMessages(worker);
  new cdk.CfnOutput(service, "Function", { value: worker.functionName });

  if (failing) {
    const last = new cdk.CfnResource(service, "Last", {
      type: "Belay::Exec::Command",
      properties: { Create: "echo planted failure >&2; exit 1", Delete: ":" },
    });
    last.node.addDependency(worker);
  }
}

// A stage in a region of its own, whose second stack has a nested stack with an asset.
function staged(app, terminationProtection) {
  const env = { account: "123456789012", region: "eu-west-1" };
  const stage = new cdk.Stage(app, "Prod", { env });
  const base = new cdk.Stack(stage, "Base", { terminationProtection });
  parameter(base, "/size", new cdk.CfnParameter(base, "Size").valueAsString);
  const web = new cdk.Stack(stage, "Web");
  web.addStackDependency(base);
  const inner = new cdk.NestedStack(web, "Inner");
  parameter(inner, "/page", new assets.Asset(inner, "Page", { path: "pages/a.txt" }).s3ObjectUrl);
}

// Each stack but the first has something to refuse it for.
function refused(app) {
  const sound = new cdk.Stack(app, "Sound");
  parameter(sound, "/sound", "1");
  const stack = (id, props) => {
    const made = new cdk.Stack(app, id, props);
    made.addStackDependency(sound);
    parameter(made, `/${id}`, "1");
    return made;
  };
  stack("Foreign", { env: { account: "999999999999" } });
  cdk.Annotations.of(stack("Annotated")).addError("planted error");
}

// As `cdk init` has it: a stack reads another's output, here or in another region.
function weak(app, name) {
  const env = (region) => ({ env: { account: "123456789012", region } });
  const queue = new sqs.Queue(new cdk.Stack(app, "Data", env("us-east-1")), "Jobs", { queueName: name });
  parameter(new cdk.Stack(app, "Near", env("us-east-1")), "/near", queue.queueArn);
  parameter(new cdk.Stack(app, "Far", env("eu-west-1")), "/far", queue.queueArn);
}

// Step by step: the queue that is referred to is replaced, the reference goes to another, and the table moves.
function refers(app, step) {
  const [data, service] = [new cdk.Stack(app, "Data"), new cdk.Stack(app, "Service")];
  const jobs = new sqs.Queue(data, "Jobs", { queueName: step < 2 ? "jobs" : "renamed" });
  const other = new sqs.Queue(data, "Other", { queueName: "other" });
  const table = new dynamodb.Table(step < 4 ? data : service, "Orders", {
    partitionKey: { name: "id", type: dynamodb.AttributeType.STRING },
    billingMode: dynamodb.BillingMode.PAY_PER_REQUEST,
  });
  parameter(service, "/queue", (step < 3 ? jobs : other).queueArn);
  new ssm.StringParameter(service, "Table", { parameterName: "/table", stringValue: table.tableName });
}

function painted(app) {
  const stack = new cdk.Stack(app, "Painter");
  const directory = folder("image", "Dockerfile", "FROM scratch");
  const image = new images.DockerImageAsset(stack, "Image", { directory, buildArgs: { A: "b c" } });
  parameter(stack, "/image", image.imageUri);
}

// The default VPC. Its template needs no bootstrap.
function network(app, ipProtocol) {
  const synthesizer = new cdk.DefaultStackSynthesizer({ generateBootstrapVersionRule: false });
  const stack = new cdk.Stack(app, "Network", { synthesizer, analyticsReporting: false });
  new ec2.Vpc(stack, "Vpc", { ipProtocol });
}

synthesize("vpc", (app) => network(app));
synthesize("dual-stack", (app) => network(app, ec2.IpProtocol.DUAL_STACK));
folder("pages", "a.txt", "a page");
synthesize("shop1", (app) => shop(app, 1));
synthesize("shop2", (app) => shop(app, 2));
synthesize("failing", (app) => shop(app, 3, true));
synthesize("protected", (app) => staged(app, true));
synthesize("unprotected", (app) => staged(app, false));
synthesize("refused", refused);
synthesize("painted", painted);
for (const step of [1, 2, 3, 4]) synthesize(`refers${step}`, (app) => refers(app, step));
const flags = require("aws-cdk-lib/recommended-feature-flags.json");
synthesize("weak1", (app) => weak(app, "one"), flags);
synthesize("weak2", (app) => weak(app, "two"), flags);
synthesize("lookup", (app) => {
  const stack = new cdk.Stack(app, "Lookup", { env: { account: "123456789012", region: "us-east-1" } });
  parameter(stack, "/copy", ssm.StringParameter.valueFromLookup(stack, "/original"));
});
