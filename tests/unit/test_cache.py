import pytest

from qlorajob.api import names
from qlorajob.controller.cache import Cache

JOB = {"kind": names.KIND, "metadata": {"uid": "job", "namespace": "a", "managedFields": []}}


def pod(uid, attempt="1", namespace="a", index="0"):
    labels = {names.UID_LABEL: "job", names.ATTEMPT_LABEL: attempt}
    annotations = {"batch.kubernetes.io/job-completion-index": index}
    metadata = {"uid": uid, "name": uid, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"kind": "Pod", "metadata": metadata, "spec": {}}


def pods_of(cache, attempt):
    return [each.uid for each in cache.attempt(JOB, attempt)[1]]


def test_a_pod_belongs_to_the_attempt_that_its_newest_labels_name_in_its_own_namespace():
    cache = Cache()
    items = [JOB, pod("second", index="1"), pod("first"), pod("moved"), pod("moved", "2"), pod("far", namespace="b")]
    assert all(cache.keep(item) == {"job"} for item in items)
    assert (pods_of(cache, 1), pods_of(cache, 2)) == (["first", "second"], ["moved"])
    assert all(cache.forget(uid) == {"job"} for uid in cache.uids())
    assert vars(cache) == vars(Cache())


def test_a_pod_that_cannot_be_read_still_counts_as_seen():
    cache = Cache()
    with pytest.raises(ValueError, match="first"):
        cache.keep(pod("odd", index="first"))
    assert (cache.uids(), pods_of(cache, 1), cache.forget("odd")) == ({"odd"}, [], {"job"})
