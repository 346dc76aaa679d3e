"""Validates the dashboards against Grafana's JSON Schemas, and against the files that provision them."""

import json
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import jsonschema

import build
from build import Json


def errors(folder: Path, schema: str, definition: str, value: object) -> Iterator[str]:
    definitions = json.loads((folder / f"{schema}.jsonschema.json").read_text())["definitions"]
    if schema == "dashboard":
        # The schema's generator writes Grafana's "any value" as "any object". Overrides hold numbers and text.
        definitions["MatcherConfig"]["properties"]["options"] = {}
        definitions["DynamicConfigValue"]["properties"]["value"] = {}
    validator = jsonschema.Draft7Validator({"definitions": definitions, "$ref": f"#/definitions/{definition}"})
    for error in validator.iter_errors(value):
        yield f"{schema} {definition} at {error.json_path}: {error.message[:200]}"


def panel_errors(folder: Path, panel: Json) -> Iterator[str]:
    kind, config = panel["type"], panel["fieldConfig"]
    yield from errors(folder, "dashboard", "Panel", panel)
    yield from errors(folder, kind, "Options", panel["options"])
    if "custom" in config["defaults"]:
        yield from errors(folder, kind, "FieldConfig", config["defaults"]["custom"])
    for override in config["overrides"]:
        for setting in override["properties"]:
            name = setting["id"].removeprefix("custom.")
            schema = "dashboard" if name == setting["id"] else kind
            yield from errors(folder, schema, "FieldConfig", {name: setting["value"]})
    for target in panel["targets"]:
        yield from errors(folder, "prometheus", "Dataquery", target)


def overlap(a: Json, b: Json) -> bool:
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in ("xw", "yh"))


def problems(folder: Path) -> Iterator[str]:
    provisioned = (build.FOLDER.parent / "provisioning/datasources/prometheus.yml").read_text()
    if f"uid: {build.SOURCE['uid']}\n" not in provisioned:
        yield "the dashboards' data source is not the provisioned one"
    for path, text in build.files().items():
        if path.read_text() != text:
            yield f"{path.name} is out of date: run scripts/dashboards/build.py"
        dashboard = json.loads(path.read_text())
        yield from (f"{path.name}: {error}" for error in errors(folder, "dashboard", "Dashboard", dashboard))
        for panel in dashboard["panels"]:
            yield from (f"{path.name}, {panel['title']}: {error}" for error in panel_errors(folder, panel))
        for a, b in combinations(dashboard["panels"], 2):
            if overlap(a["gridPos"], b["gridPos"]):
                yield f"{path.name}: {a['title']} covers {b['title']}"
