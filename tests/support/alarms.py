"""CloudWatch alarms in a chosen state, and the history that moto does not keep."""

from support.cloud import Cloud
from support.loopback import Reply
from support.proxy import Call, Proxy

HISTORY = """<DescribeAlarmHistoryResponse><DescribeAlarmHistoryResult><AlarmHistoryItems>
<member><HistorySummary>Alarm updated from {}</HistorySummary></member>
</AlarmHistoryItems></DescribeAlarmHistoryResult></DescribeAlarmHistoryResponse>"""


def alarm(cloud: Cloud, state: str, name: str = "errors") -> str:
    metric = {"MetricName": "Errors", "Namespace": "shop", "Statistic": "Sum", "Period": 60}
    rule = {"EvaluationPeriods": 1, "Threshold": 1, "ComparisonOperator": "GreaterThanThreshold"}
    if not cloud.cloudwatch.describe_alarms(AlarmNames=[name])["MetricAlarms"]:
        cloud.cloudwatch.put_metric_alarm(AlarmName=name, **metric, **rule)
    cloud.cloudwatch.set_alarm_state(AlarmName=name, StateValue=state, StateReason="planted")
    return str(cloud.cloudwatch.describe_alarms(AlarmNames=[name])["MetricAlarms"][0]["AlarmArn"])


def tell_history(proxy: Proxy, change: str | None) -> None:
    """Every alarm's history has that one change. With none, it may not be read."""

    def rule(call: Call) -> Reply:
        if call.action != "DescribeAlarmHistory":
            return proxy.forward(call)
        if not change:
            return call.error(403, "AccessDenied")
        return Reply(200, HISTORY.format(change).encode())

    proxy.rule = rule
