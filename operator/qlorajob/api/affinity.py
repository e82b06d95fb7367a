"""Defines `spec.pod.affinity`, with Kubernetes' own field names."""

from typing import Annotated, Literal

from pydantic import Field

from qlorajob.api.base import Input, ShortText

Labels = Annotated[dict[str, Annotated[str, Field(max_length=63)]], Field(max_length=32)]
Weight = Annotated[int, Field(ge=1, le=100)]


class Requirement(Input):
    key: ShortText
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[ShortText] = Field(default=[], max_length=64)


class NodeTerm(Input):
    match_expressions: list[Requirement] = Field(default=[], max_length=16)
    match_fields: list[Requirement] = Field(default=[], max_length=16)


class NodeTerms(Input):
    node_selector_terms: list[NodeTerm] = Field(min_length=1, max_length=8)


class PreferredNodes(Input):
    weight: Weight
    preference: NodeTerm


class NodeAffinity(Input):
    required_during_scheduling_ignored_during_execution: NodeTerms | None = None
    preferred_during_scheduling_ignored_during_execution: list[PreferredNodes] = Field(default=[], max_length=8)


class LabelSelector(Input):
    match_labels: Labels = {}
    match_expressions: list[Requirement] = Field(default=[], max_length=16)


class PodTerm(Input):
    label_selector: LabelSelector
    topology_key: ShortText


class PreferredPods(Input):
    weight: Weight
    pod_affinity_term: PodTerm


class PodAffinity(Input):
    required_during_scheduling_ignored_during_execution: list[PodTerm] = Field(default=[], max_length=8)
    preferred_during_scheduling_ignored_during_execution: list[PreferredPods] = Field(default=[], max_length=8)


class Affinity(Input):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None
