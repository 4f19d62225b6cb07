"""Outside calls, files, Ctrl-C and repeated requests: each flaw beside its fix."""

from tests.support import MAIL, OUTSIDE, PHOTO, ProjectTest, verdicts


class BeyondTest(ProjectTest):
    def assert_only(self, verdict, wrong, right, **suite):
        self.assert_passes(right, **suite)
        self.project(wrong, **suite)
        report = self.report(1)
        self.assertEqual(verdicts(report), {verdict})
        return report["cases"][0]["findings"][0]

    def test_a_mail_before_the_commit(self):
        wrong = MAIL + "def act(db):\n  with db:\n    db.execute(NOTE)\n    send('thanks')"
        right = MAIL + "def act(db):\n  with db: db.execute(NOTE)\n  quietly('thanks')"
        finding = self.assert_only("escaped", wrong, right, outside=OUTSIDE)
        steps = [(step["number"], step["sql"].split()[0]) for step in finding["steps"]]
        self.assertEqual(steps, [(2, "INSERT"), (3, "app.send(...)"), (4, "COMMIT")])
        (call,) = finding["escaped"]
        self.assertEqual((call["outside"], call["at"]), ("app.send", [self.line_of("'thanks'")]))
        self.assertEqual(
            (finding["accept"]["kept"], finding["accept"]["missing"]), (["app.send"], ["orders"])
        )

    def test_a_mail_that_fails_after_the_commit(self):
        code = """
def act(db):
    with db: db.execute(NOTE)
    try: send()
    except Exception:
        with db: %s
        raise
"""
        wrong, right = (MAIL + code % undo for undo in ("pass", "db.execute('DELETE FROM orders')"))
        finding = self.assert_only("applied", wrong, right, outside=OUTSIDE)
        self.assertEqual((finding["trial"], finding["reply"]["raised"]), ("one/outside/4", "ConnectionError"))

    def test_a_file_that_is_deleted_before_the_commit(self):
        unlink, write = "os.remove('photos/old.png')", "db.execute('DELETE FROM orders')"
        wrong = PHOTO + f"def act(db):\n  with db:\n    {write}\n    {unlink}"
        right = PHOTO + f"def act(db):\n  with db: {write}\n  {unlink}"
        finding = self.assert_only("escaped", wrong, right, setup="app.py:start")
        steps = [(step["number"], step["sql"]) for step in finding["steps"]]
        self.assertEqual(
            steps, [(2, "DELETE FROM orders"), (None, "photos/old.png is deleted"), (3, "COMMIT")]
        )
        self.assertEqual(finding["escaped"][0]["at"], [self.line_of("os.remove")])

    def test_except_exception_lets_ctrl_c_past_the_rollback(self):
        code = """
            def act(db):
                try:
                    db.execute(TAKE)
                    db.commit()
                except %s:
                    db.rollback()
                    raise
        """
        finding = self.assert_only("left-open", code % "Exception", code % "BaseException", interrupts=True)
        self.assertEqual(
            (finding["stopped"]["sql"], finding["reply"]["raised"]), ("COMMIT", "KeyboardInterrupt")
        )

    def test_a_resend_that_writes_twice(self):
        code = 'def act(db):\n  with db: db.execute("INSERT OR IGNORE INTO orders VALUES (%s, 1)")'
        finding = self.assert_only("repeated", code % "NULL", code % 5, retried=True)
        self.assertEqual(finding["kept"]["orders"]["added"], [[1, 1], [2, 1]])
        self.assertEqual((finding["trial"], finding["reply_was_lost"]), ("one/lost-reply/3", True))

    def test_a_leftover_table_that_blocks_the_repeat(self):
        code = """
            def act(db):
                if db.execute("SELECT quantity FROM stock").fetchone() == (10,):
                    with db:
                        db.execute("CREATE TABLE %s spare (x)")
                        db.execute(TAKE)
                        db.execute("DROP TABLE spare")
        """
        finding = self.assert_only("torn", code % "", code % "IF NOT EXISTS", retried=True)
        self.assertIn("spare already exists", finding["repeat"]["failed"]["error"])
