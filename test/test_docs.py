"""The documentation agrees with the code."""

import ast
import re
from pathlib import Path

import pytest

from stitch_ros.config import list_setting_names
from stitch_ros.interfaces.sighting import SightingStatus
from stitch_ros.ros import planner_topics, topics
from stitch_ros.ros.parameter_registry import NODE_PARAMETER_TYPES

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)


def test_the_reference_lists_every_parameter_topic_and_verdict():
    from stitch_ros.ros.nodes.simulator import SimulatorParameters

    parameter_types = [*NODE_PARAMETER_TYPES.values(), SimulatorParameters]
    expected = [f"`{name}`" for parameter_type in parameter_types for name in list_setting_names(parameter_type)]
    expected += [
        f"`{topic.name}`" for topic in (vars(topics) | vars(planner_topics)).values() if isinstance(topic, topics.Topic)
    ]
    expected += [f"{status.value} {status.text}" for status in SightingStatus]
    reference = (DOCS / "reference.md").read_text() + (DOCS / "parameters.md").read_text()
    assert [name for name in expected if name not in reference] == []


@pytest.mark.parametrize("index", range(max(2, len(EXAMPLES))))
def test_python_example_runs_and_its_assertions_hold(index, tmp_path, monkeypatch):
    """Rewrite each `assert` to record its result, so that an assertion that is never reached also fails."""

    class AssertionRecorder(ast.NodeTransformer):
        def visit_Assert(self, node):
            return ast.parse(f"_results.append(bool({ast.unparse(node.test)}))").body

    monkeypatch.chdir(tmp_path)
    results = []
    exec(ast.unparse(AssertionRecorder().visit(ast.parse(EXAMPLES[index]))), {"_results": results})
    assert results and all(results)
