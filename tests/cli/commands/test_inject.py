import json
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.tools import program

MANIFEST = """\
# Our model.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {since: 2026-01-01, greeting: grüß, sign: "="}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  selector:
    matchLabels: &labels {app: llm}
  template:
    metadata:
      labels: *labels
      annotations:
        warmstart.dev/cache: default  # The one annotation.
    spec:
      containers: [{name: vllm, image: "vllm:1"}]
---
"""
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def test_only_the_pod_template_changes_and_a_second_run_changes_nothing(warmstart):
    once = warmstart("inject", "-f", "-", stdin=MANIFEST).stdout
    settings, deployment = filter(None, yaml.load_all(once, yaml.BaseLoader))
    assert settings["data"] == {"since": "2026-01-01", "greeting": "grüß", "sign": "="}
    assert deployment["spec"]["selector"] == {"matchLabels": {"app": "llm"}}
    assert deployment["spec"]["template"]["spec"]["initContainers"][0]["name"] == "warmstart"
    assert warmstart("inject", "-f", "-", stdin=once).stdout == once


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_files_as_people_save_them_read_alike(warmstart, encoding, ending):
    Path("saved.yaml").write_bytes(MANIFEST.replace("\n", ending).encode(encoding))
    assert warmstart("inject", "-f", "saved.yaml").stdout == warmstart("inject", "-f", "-", stdin=MANIFEST).stdout


def test_a_json_list_with_tabs_and_escapes_reads_too(warmstart):
    listed = json.loads(warmstart("inject", "-f", "-", "--json", stdin=MANIFEST).stdout)
    listed["items"][0]["data"]["greeting"] = "\U0001f600"
    assert json.loads(warmstart("inject", "-f", "-", "--json", stdin=json.dumps(listed, indent="\t")).stdout) == listed


def test_a_workload_with_no_annotation_is_left_alone_unless_a_cache_is_named(warmstart):
    bare = MANIFEST.replace("warmstart.dev/cache: default", "")
    left = warmstart("inject", "-f", "-", stdin=bare)
    assert ("initContainers" in left.stdout, "Deployment/llm is unchanged" in left.stderr) == (False, True)
    assert "initContainers" in warmstart("inject", "-f", "-", "--cache", "default", stdin=bare).stdout


def test_a_resource_whose_operator_makes_the_pods_passes_through_with_a_hint(warmstart):
    service = "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\nmetadata:\n  name: llm\n"
    done = warmstart("inject", "-f", "-", stdin=service)
    assert (done.stdout, "kubectl get pod NAME -o yaml" in done.stderr) == (service, True)
    assert "holds no pod template" in warmstart("prewarm", "-f", "-", stdin=service, code=3).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# Only a comment.", "is empty"),
        (b"password: [hunter2\nb: c", "line 2"),
        (b"just text", "not a mapping"),
        (b"name: gr\xfc\xdf", "save it as UTF-8"),
        (b"kind: Pod\nspec: {containers: 3}", "$.spec.containers"),
        (b"kind: Pod\nspec: {containers: []}", "$.spec.containers"),
        (b"a: " + b"[" * 100_000, "nest"),
        (b"a: &a [*a]", "contains itself"),
        (LAUGHS.encode(), "check its aliases"),
        (b"#" * (5 << 20), "over 4 MiB"),
    ],
    ids=range(10),
)
def test_bad_files_are_refused_with_their_cause(warmstart, content, cause):
    Path("bad.yaml").write_bytes(content)
    message = warmstart("inject", "-f", "bad.yaml", code=3).stderr
    assert cause in message
    assert "hunter2" not in message


ODD = [
    *[
        '"y"',
        "'n'",
        "y",
        "off",
        "12:30",
        '"1e-5"',
        "1e-5",
        "08",
        '"08"',
        "0o17",
        "017",
        "0x1F",
        "1_000",
        '"8124e53"',
        "1e999",
        "~",
        "=",
        "2026-01-01",
        "1.10",
        "-1",
    ],
    "",
]


def test_every_line_of_the_file_is_printed_as_it_was_written(warmstart):
    values = "".join(f"    v{at}: {text}".rstrip() + "\n" for at, text in enumerate(ODD))
    text = (
        f"# Our model.\napiVersion: v1\nkind: Pod\nmetadata:\n  name: p  # Its name.\n  annotations:\n{values}"
        "spec:\n  containers:\n    - name: vllm\n      args: [--eps, '1e-5']\n      command:\n        - |\n"
        "          two\n          lines\n      env:\n        - name: AT  # Noon.\n          value: 12:30\n"
    )
    done = warmstart("inject", "-f", "-", "--cache", "default", stdin=text)
    printed = iter(done.stdout.splitlines())
    assert (done.stderr, [line for line in text.splitlines() if line not in printed]) == ("", [])


def test_a_merged_or_aliased_container_changes_only_where_it_is_injected(warmstart):
    text = MANIFEST.replace(
        '[{name: vllm, image: "vllm:1"}]', "[{<<: &base {image: a, env: []}, name: vllm}]\nx: *base"
    )
    done = warmstart("inject", "-f", "-", stdin=text)
    _, deployment = filter(None, yaml.safe_load_all(done.stdout))
    assert (done.stderr, deployment["x"]) == ("", {"image": "a", "env": []})
    assert deployment["spec"]["template"]["spec"]["containers"][0]["env"]


def test_a_key_that_is_there_twice_costs_the_comments_and_says_so(warmstart):
    done = warmstart("inject", "-f", "-", stdin=MANIFEST.replace("kind: Deployment", "kind: A\nkind: B"))
    assert ("kind: B" in done.stdout, "initContainers" in done.stdout, "could not be kept" in done.stderr) == (
        True,
    ) * 3


@pytest.mark.tools
def test_kubectl_reads_every_output_as_it_reads_the_input(warmstart):
    def values(text):
        command = [program("kubectl"), "label", "--local", "-f", "-", "a=b", "-o", "json"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return json.loads(done.stdout)["odd"]

    text = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: a}]}\nodd:\n"
    text += "".join(f"- {each}\n" for each in ODD)
    inject = ("inject", "-f", "-", "--cache", "y")
    as_json = warmstart(*inject, "--json", stdin=text).stdout
    outputs = [warmstart(*inject, stdin=text).stdout, as_json, warmstart(*inject, stdin=as_json).stdout]
    assert list(map(values, outputs)) == [values(text)] * 3
    assert 'warmstart.dev/cache: "y"' in outputs[0]


def test_a_template_in_a_list_of_unnamed_items_keeps_its_comments(warmstart):
    text = "apiVersion: a/v1\nkind: A\ngroups:\n- template:  # Kept.\n    spec: {containers: [{name: a}]}\n"
    assert "# Kept." in warmstart("inject", "-f", "-", "--cache", "default", stdin=text).stdout


@pytest.mark.parametrize("start", ["---\n", "--- # Next.\n", "...\n---\n"])
def test_the_text_of_every_other_document_stays_as_it_was(warmstart, start):
    other = "# Odd, but ours.\nkind:    ConfigMap\ndata: {a: 1,\n   a: '---'}\nlist:\n      -   x\n\n"
    pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: a}]}  # Kept.\n"
    done = warmstart("inject", "-f", "-", "--cache", "default", stdin=start.join([other, pod, other]))
    assert (done.stderr, done.stdout.count(other), "# Kept." in done.stdout) == ("", 2, True)
    assert ["initContainers" in str(each) for each in yaml.safe_load_all(done.stdout)] == [False, True, False]


@pytest.mark.parametrize(("blank", "name"), [("\t", "a tab"), ("\xa0\xa0", "a no-break space")])
def test_a_blank_that_yaml_refuses_is_named(warmstart, blank, name):
    text = f"kind: Pod\nmetadata:\n  labels:\n    a: b\n{blank}name: p\n  other: x\n"
    assert name in warmstart("inject", "-f", "-", stdin=text, code=3).stderr
