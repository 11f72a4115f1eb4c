"""The fix for a firewall is for the tool that holds the rule, and works when it is pasted."""

import json
import shutil
import sys

import pytest

from support.needs import unavailable
from support.torch_jobs import commands_of, paste_fix

QUICK = ["--probe-timeout", "0.7"]
REJECT = "-p tcp --syn ! -i lo ! --dport 22 -j REJECT --reject-with tcp-reset"
TWO_TABLES = """nft 'table inet site {
    chain guard { meta l4proto tcp reject with tcp reset; }
    chain arriving { type filter hook input priority 0; iif lo accept; ct state new tcp dport != 22 jump guard; }
    chain counting { type filter hook input priority 5; counter; }
}
table ip late { chain last { type filter hook input priority 9; policy drop;
    iif lo accept; ct state established accept; tcp dport 22 accept; }; }'"""


@pytest.mark.parametrize(
    ("tool", "rules"),
    [
        ("nft", TWO_TABLES),
        ("iptables", f"iptables -N site; iptables -A site {REJECT}; iptables -A INPUT -j site"),
        ("iptables-legacy", f"iptables-legacy -A INPUT {REJECT}"),
    ],
    ids=["nft", "iptables", "legacy"],
)
def test_one_tool_is_named_and_its_commands_open_the_node(lab, tool, rules):
    if not shutil.which(tool):
        unavailable(f"{tool} is not installed")
    lab.cluster(3).start().sh(rules, "n2")
    outcome = lab.preflight(*QUICK)
    assert outcome.alarms == [("link.blocked", "n2")]
    finding = outcome.report["findings"][0]
    script = commands_of(finding)["n2"]
    assert {line.split()[1] for line in script.splitlines() if "sudo" in line} == {tool}
    assert "reboot" in script and "counting" not in script
    assert max(map(len, script.splitlines())) <= 74
    paste_fix(lab, finding)
    assert lab.preflight().alarms == []


def test_the_end_of_a_pair_that_has_the_rule_gets_the_command(lab):
    lab.cluster(3).start().firewall("n1", "ip daddr 10.20.0.3 meta l4proto tcp reject with tcp reset", "output")
    finding = lab.preflight(*QUICK).report["findings"][0]
    assert (finding["nodes"], finding["drain"], list(commands_of(finding))) == (["n1", "n3"], ["n1"], ["n1"])
    paste_fix(lab, finding)
    assert lab.preflight().alarms == []


def test_rules_that_cannot_be_read_are_unknown_and_not_absent(lab):
    lab.cluster(1).start().sh(TWO_TABLES, "n1")
    program = "import json; from preflight.agent import firewall; print(json.dumps(firewall.describe()['chains']))"
    read = f'{sys.executable} -c "{program}"'
    assert [chain["name"] for chain in json.loads(lab.sh(read, "n1"))] == ["arriving", "last"]
    assert json.loads(lab.sh(f"setpriv --bounding-set=-net_admin --inh-caps=-net_admin {read}", "n1")) is None
