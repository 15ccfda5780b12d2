"""The language of formulas through `stat`, with Python as the independent evaluator."""
import ast
import math
import operator
import os
import random

import pytest

from support.client import perftape
from support.counted import NO_LOCAL_FORMULAS, stat_totals
from support.daemon import perftaped, record_command


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("counting in the kernel needs root")
    return record_command(tmp_path_factory.mktemp("formulas"), "[recorder c]\nscope = command\n"
                          "counter = page-faults,task-clock,alignment-faults\n", "true")[0]


OPERATIONS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg,
    ast.Div: lambda a, b: a / b if b else None, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    "min": min, "max": max, "d_ratio": lambda a, b: a / b if b else 0,
}


def evaluate(node, names):
    """Python's own parser has settled precedence. None is no value."""
    if isinstance(node, ast.Constant):
        return float(node.value)
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.IfExp):
        test = evaluate(node.test, names)
        return None if test is None else evaluate(node.body if test else node.orelse, names)
    if isinstance(node, ast.Call):
        key, operands = node.func.id, node.args
    elif isinstance(node, ast.Compare):
        key, operands = type(node.ops[0]), [node.left, *node.comparators]
    elif isinstance(node, ast.UnaryOp):
        key, operands = type(node.op), [node.operand]
    else:
        key, operands = type(node.op), [node.left, node.right]
    values = [evaluate(operand, names) for operand in operands]
    result = None if None in values else OPERATIONS[key](*values)
    return float(result) if result is not None and math.isfinite(result) else None


def random_expression(rng, names, depth):
    def value():
        kind = rng.randrange(8 if depth else 4)
        if kind < 2:
            return rng.choice(names)
        if kind < 4:
            return rng.choice([str(rng.randrange(4)), hex(rng.randrange(999)), "1e200",
                               f"{rng.random() * 9:.3f}"])
        if kind == 4:
            return "-" + value()
        inner = [random_expression(rng, names, depth - 1) for _ in range(1 if kind < 7 else 2)]
        return f"{rng.choice(['min', 'max', 'd_ratio']) if kind == 7 else ''}({', '.join(inner)})"

    def arithmetic():
        return value() + "".join(rng.choice([" + ", " - ", " * ", " / ", "*", "/", "+"]) + value()
                                 for _ in range(rng.randrange(3)))

    def comparison():
        compare = rng.choice(["<", "<=", ">", ">=", "==", "!="])
        return arithmetic() + (f" {compare} {arithmetic()}" if rng.random() < 0.15 else "")

    text = comparison()
    while rng.random() < 0.15:
        text += f" if {comparison()} else {comparison()}"
    return text


def test_the_evaluator_agrees_with_python(recording, tmp_path):
    seed = int(os.environ.get("PERFTAPE_SEED", random.randrange(1 << 32)))
    print("PERFTAPE_SEED", seed)
    rng = random.Random(seed)
    row = stat_totals(recording)
    inputs = {"F": row["counts"]["page-faults"], "T": row["counts"]["task-clock"],
              "Z": row["counts"]["alignment-faults"], "duration_time": row["seconds"],
              "num_cpus": row["cpus"]}
    text, expected = "", {}
    for number in range(10):
        names, lines = {name: float(value) for name, value in inputs.items()}, []
        for index in range(200):
            expression = random_expression(rng, [*inputs, rng.choice(list(names))], 2)
            name = f"f{number}_{index}"
            expected[name] = names[name] = evaluate(ast.parse(expression, mode="eval").body, names)
            lines.append(f"{name} = {expression.replace('num_cpus', '#num_cpus')}\n")
        rng.shuffle(lines)
        text += (f"s{number} {{\nevents {{ F = faults; T = task-clock; Z = alignment-faults }}\n"
                 f"{''.join(lines)}}}\n")
    (tmp_path / "f").write_text(text)
    choices = [f"--formulas={tmp_path}/f:s{number}" for number in range(10)]
    ours = stat_totals(recording, *choices)["formulas"]
    assert ours == pytest.approx(expected, rel=1e-14, abs=0)  # JSON has 15 digits
    assert 0.02 < list(expected.values()).count(None) / len(expected) < 0.6


def test_later_definitions_override_earlier_ones(recording, tmp_path):
    environment = {**NO_LOCAL_FORMULAS, "PERFTAPE_SYSTEM_FORMULAS": str(tmp_path / "system"),
                   "XDG_CONFIG_HOME": str(tmp_path)}
    assert "cycles" in perftape("stat", "-f", "cpi", recording, env=environment, status=1).stderr
    for value, path in enumerate(["system/a.formulas", "system/b.formulas",
                                  "perftape/formulas/a.formulas"]):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"cpi {{ events = faults; cpi = {value} }}")
        assert stat_totals(recording, "-f", "cpi", env=environment)["formulas"] == {"cpi": value}
    done = perftaped("-f", "cpi", "-d", tmp_path / "data", "--", "true", env=environment)
    assert " 2  cpi" in done.stderr


CLEAN = "s {\n  events = faults\n  x {\n    formula = 6 * 7\n    desc = the answer\n  }\n}\n"


@pytest.mark.parametrize("text", [
    CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN.replace("  ", "\t"), CLEAN.rstrip(),
    CLEAN.replace("\n", "  # why\n\n"), CLEAN.replace(" * ", "\u00a0*\u00a0"),
], ids=["crlf", "bom", "tabs", "unended", "comments", "pasted"])
def test_files_are_read_as_people_save_them(recording, tmp_path, text):
    (tmp_path / "my file, new").write_bytes(text.encode())
    output = perftape("stat", "-f", tmp_path / "my file, new:s", recording).stdout
    assert output.splitlines()[-1].split() == ["42", "x", "the", "answer"]


def test_a_wrong_file_is_refused_with_place_and_cause(recording, tmp_path):
    path = tmp_path / "wrong"
    path.write_text("s {\n  events = faults,cs\n  x = faults-cs\n}\n")
    for done in (perftape("stat", "-f", f"{path}:s", recording, status=1),
                 perftaped("-f", f"{path}:s", "-d", tmp_path / "data", "--", "true", status=None)):
        assert done.returncode != 0
        assert f"{path}:3:7: unknown name 'faults-cs'" in done.stderr
        assert "subtraction takes spaces" in done.stderr
    path.write_bytes(CLEAN.encode("utf-16"))
    assert "UTF-8" in perftape("stat", "-f", path, recording, status=1).stderr
    path.write_text("#" * (1 << 20) + "\n")
    assert "1 MiB" in perftape("stat", "-f", path, recording, status=1).stderr
    assert "faults, switches" in perftape("stat", "-f", "nope", recording, status=1).stderr
