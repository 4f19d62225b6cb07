"""A known entry accepts one finding, and hides no other."""

from tests.support import ATOMIC, COUNTER, SCHEMA, TORN, ProjectTest, findings, verdicts

SETUP = [*SCHEMA, "CREATE TABLE receipts (x)"]
RECEIPT = "db.executescript('INSERT INTO receipts VALUES (1)')"
LATE_RECEIPT = {"case": "one", "verdict": "torn", "kept": ["orders", "stock"], "missing": ["receipts"]}
OPTIONAL_RECEIPT = f"{ATOMIC}\ndef act(db):\n both(db)\n try: {RECEIPT}\n except sqlite3.Error: pass"


def entry(verdict, **more):
    return [{"case": "one", "verdict": verdict, **more}]


class KnownTest(ProjectTest):
    def new_findings(self, code, gate="faults", **suite):
        self.project(code, setup=SETUP, **suite)
        return [finding for finding in findings(self.report(1, gate=gate)) if "known" not in finding]

    def test_the_entry_that_is_printed_accepts_its_finding(self):
        code = f"{ATOMIC}; {RECEIPT}"
        self.assertEqual([finding["accept"] for finding in self.new_findings(code)], [LATE_RECEIPT])
        self.assert_passes(code, "races", setup=SETUP, known=[LATE_RECEIPT])

    def test_it_hides_no_new_tear(self):
        code = f"{TORN}    {RECEIPT}"
        self.assertEqual(
            [f["accept"]["kept"] for f in self.new_findings(code, known=[LATE_RECEIPT])], [["stock"]]
        )
        hints = [finding["hint"][:28] for finding in self.new_findings(code, known=entry("torn"))]
        self.assertEqual(hints, ["The case has 2 such findings"] * 2)

    def test_a_tear_that_claims_success_needs_an_entry_that_says_so(self):
        (finding,) = self.new_findings(OPTIONAL_RECEIPT, known=[LATE_RECEIPT])
        self.assertEqual(finding["accept"], LATE_RECEIPT | {"claims": "success"})
        self.assert_passes(OPTIONAL_RECEIPT, "races", setup=SETUP, known=[finding["accept"]])

    def test_a_loop_that_commits_each_row_is_one_finding(self):
        self.assertEqual(
            len(self.new_findings("def act(db):\n for _ in range(5): db.executescript(NOTE)")), 1
        )

    def test_a_known_finding_hides_no_race(self):
        code = COUNTER + "    db.execute('SELECT * FROM orders')"
        self.assert_needs_the_lock(code, known=entry("applied"))

    def test_a_known_race_hides_no_other(self):
        code = COUNTER.replace("%s", 'wanted = not db.execute("SELECT * FROM receipts").fetchall()') + (
            "        if wanted: db.execute('INSERT INTO receipts VALUES (1)')"
        )
        accepted = []
        for _ in range(3):
            accepted += [finding["accept"] for finding in self.new_findings(code, "races", known=accepted)][
                :1
            ]
            self.project(code, setup=SETUP, known=accepted)
            if self.run_cases("--gate", "races").returncode == 0:
                break
        self.assertEqual(sorted(each["missing"] for each in accepted), [["receipts"], ["receipts", "stock"]])

    def test_a_case_goes_on_from_a_known_finding_of_its_clean_run(self):
        cases = [{"id": "yes"}, {"id": "one", "kind": "negative", "request": {"allowed": False}}]
        code = TORN.replace("(db)", "(db, allowed=True)") + "    return allowed"
        self.project(code, cases=cases, known=entry("wrong-state"))
        self.assertEqual(verdicts(self.report(1, "--cases", "one")), {"wrong-state", "torn"})

    def test_it_excuses_no_other_case(self):
        self.project(TORN, known=entry("torn"), cases=[{"id": "one"}, {"id": "two"}])
        self.assertEqual([case["status"] for case in self.report(1)["cases"]], ["passed", "failed"])

    def test_an_entry_is_stale_once_its_gate_has_been_passed(self):
        self.assert_passes(ATOMIC, known=entry("race") + entry("left-open", gate="races"))
        self.assertEqual([f["verdict"] for f in findings(self.report(1, gate="races"))], ["stale-known"] * 2)
