"""Follows a training on the cluster through its attempts."""

STEPS = {"epochs": None, "maxSteps": 300, "batchSize": 8, "learningRate": 0.001}


def apart(name):
    """The term that keeps a job's pods on different nodes."""
    return {"labelSelector": {"matchLabels": {"qlorajob.dev/job": name}}, "topologyKey": "kubernetes.io/hostname"}


def once_training(cluster, name, attempt):
    """Returns the attempt's pods."""

    def is_training(status):
        last = status.get("attempts", [{}])[-1]
        return last.get("number") == attempt and last.get("lastStep", 0) > last.get("fromStep", 0)

    cluster.status_once(name, is_training, seconds=400)
    return [
        pod
        for pod in cluster.children("pods", name)
        if pod["metadata"]["labels"]["qlorajob.dev/attempt"] == str(attempt)
    ]


def outcomes(status):
    return [each.get("stoppedFor") or each.get("failure", {}).get("reason") for each in status["attempts"]]


def assert_no_step_repeated(earlier, later):
    assert later["fromStep"] >= max(earlier["lastStep"], 1)
