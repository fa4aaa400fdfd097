"""Each type that belay can look into goes freely while it is empty, and not once it holds data."""

import json
import time

import pytest

from support.templates import queue, resource, value


def delayed_message(cloud):
    url = cloud.sqs.get_queue_url(QueueName="data")["QueueUrl"]
    cloud.sqs.send_message(QueueUrl=url, MessageBody="1", DelaySeconds=900)


def message_in_flight(cloud):
    url = cloud.sqs.get_queue_url(QueueName="data")["QueueUrl"]
    cloud.sqs.send_message(QueueUrl=url, MessageBody="1")
    cloud.sqs.receive_message(QueueUrl=url, VisibilityTimeout=900)


def item(cloud):
    cloud.dynamodb.put_item(TableName="data", Item={"id": {"S": "1"}})


def old_version(cloud):
    cloud.s3.put_object(Bucket="data", Key="key", Body=b"1")
    cloud.s3.delete_object(Bucket="data", Key="key")


def event(cloud):
    stream = {"logGroupName": "data", "logStreamName": "stream"}
    cloud.logs.create_log_stream(**stream)
    events = [{"timestamp": int(time.time() * 1000), "message": "1"}]
    cloud.logs.put_log_events(**stream, logEvents=events)


def image(cloud):
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "layers": []})
    cloud.ecr.put_image(repositoryName="data", imageManifest=manifest, imageTag="1")


HOLDERS = {
    delayed_message: queue(QueueName="data"),
    message_in_flight: queue(QueueName="data"),
    item: resource(
        "AWS::DynamoDB::Table",
        TableName="data",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    ),
    old_version: resource(
        "AWS::S3::Bucket", BucketName="data", VersioningConfiguration={"Status": "Enabled"}
    ),
    event: resource("AWS::Logs::LogGroup", LogGroupName="data"),
    image: resource("AWS::ECR::Repository", RepositoryName="data"),
}


@pytest.mark.parametrize("fill", HOLDERS)
def test_a_removal_is_refused_once_there_is_data(belay, cloud, fill):
    without = {"Other": value("1")}
    belay.deploy({**without, "Data": HOLDERS[fill]})
    assert not belay.changes(without)["Data"]["deletes_data"]
    fill(cloud)
    belay.deploy(without, code=1).says("--allow-data-loss")
