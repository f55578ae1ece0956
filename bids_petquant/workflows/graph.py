"""Building a nipype workflow from plain functions, and running it."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nipype
from nipype.pipeline.engine import Node, Workflow

from bids_petquant.interfaces.stage import Naming
from bids_petquant.interfaces.step import Outcome, Step


class Graph:
    """A workflow whose nodes are functions. It is cached in ``work_dir/name``."""

    def __init__(self, name: str, work_dir: Path, naming: Naming | None = None) -> None:
        nipype.logging.getLogger("nipype.workflow").setLevel(logging.CRITICAL)
        self.workflow = Workflow(name, base_dir=str(work_dir))
        self.workflow.config["execution"] = {
            "create_report": False,
            "crashdump_dir": str(work_dir / name),
            "crashfile_format": "txt",
            "remove_unnecessary_outputs": False,
            "stop_on_first_crash": True,
            "hash_method": "timestamp",
        }
        self.folder = work_dir / name
        self.naming = naming
        self.nodes: dict[str, Node] = {}
        self.edges: list[tuple[str, str]] = []

    def add(
        self, function: Callable[..., Any], name: str | None = None, /, **arguments: Any
    ) -> Node:
        """A node that calls `function`; an argument that is a node stands for its result."""
        upstream = {key: value for key, value in arguments.items() if isinstance(value, Node)}
        constants = {key: value for key, value in arguments.items() if key not in upstream}
        step = Step(function, constants, list(upstream), self.naming)
        node = self.nodes[name or function.__name__] = Node(step, name or function.__name__)
        self.workflow.add_nodes([node])
        for key, source in upstream.items():
            self.workflow.connect(source, "outcome", node, key)
            self.edges.append((source.name, node.name))
        return node

    def run(self, started: Callable[[str], None] = lambda name: None) -> None:
        """Run every node in this process, telling `started` the name of each."""

        def report(node: Node, event: str) -> None:
            if event == "start":
                started(node.name)

        try:
            self.workflow.run("Linear", {"status_callback": report})
        finally:
            self.forget_failures()

    def outcome(self, name: str) -> Outcome | None:
        path = self.folder / name / "outcome.pickle"
        return Outcome.load(path) if path.exists() else None

    def result(self, name: str) -> Any:
        """The value of a node that has run. Raises what made it fail."""
        outcome = self.outcome(name)
        assert outcome
        if outcome.error:
            raise outcome.error
        return outcome.value()

    def forget_failures(self) -> None:
        """Take failed nodes out of the cache: a full disk or a lack of memory may not last."""
        for name in self.nodes:
            if (outcome := self.outcome(name)) and outcome.error:
                for stamp in outcome.folder.glob("_0x*.json"):
                    stamp.unlink()
