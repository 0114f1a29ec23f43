"""The commonest shape of a LangGraph flow."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from topologies.langgraph_team import START


def chain(flow: Any, nodes: Mapping[str, Any]) -> None:
    """Add nodes that run one after another, from the start."""
    for earlier, name in pairwise([START, *nodes]):
        flow.add_node(name, nodes[name])
        flow.add_edge(earlier, name)
