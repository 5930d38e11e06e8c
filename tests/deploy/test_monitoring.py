"""The rules and scrape settings, by promtool. test_compose checks them against what the services expose."""

from pathlib import Path

from tests.deploy.monitoring import FOLDER, RULES, promtool


def test_promtool_accepts_the_rules_and_the_scrape_settings():
    assert f"{len(RULES)} rules found" in promtool("check", "rules", FOLDER / "alerts.yaml")
    promtool("check", "config", FOLDER / "prometheus.yaml")


def test_each_alert_fires_on_its_fault_and_none_on_a_healthy_fleet():
    cases = Path(__file__).with_name("alert_cases.yaml")
    assert f"value: {len(RULES)}}}" in cases.read_text()
    promtool("test", "rules", cases)
