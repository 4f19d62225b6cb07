"""The start's files are checked for loss."""

import json

from tests.support import PHOTO, ProjectTest, linux_only, verdicts

FIRST = PHOTO + "import pathlib, shutil\ndef act(db):\n  %s\n  both(db)"
START = {"setup": "app.py:start"}


class FilesTest(ProjectTest):
    def lost(self, deed, **suite):
        finding = self.assert_finds("escaped", FIRST % deed, **START | suite)
        return [(step["sql"], step["at"][-1:]) for step in finding["escaped"]]

    def test_each_way_to_lose_a_file_is_shown_with_its_line(self):
        ways = {
            "pathlib.Path('photos/old.png').unlink()": "deleted",
            "shutil.rmtree('photos')": "deleted",
            "os.rename('photos', 'gone')": "deleted",
            "shutil.move('photos/old.png', 'old.bak')": "deleted",
            "put('photos/old.png', 'other')": "rewritten",
            "put('new', 'other'), os.replace('new', 'photos/old.png')": "rewritten",
            "os.truncate('photos/old.png', 0)": "rewritten",
        }
        for deed, how in ways.items():
            with self.subTest(deed):
                self.assertEqual(self.lost(deed), [(f"photos/old.png is {how}", [self.line_of(deed)])])

    def test_a_log_a_new_file_and_the_same_bytes_are_left_alone(self):
        deed = "put('app.log', 'more', 'a'), put('photos/new.png', 'x'), open('photos/old.png', 'r+').close()"
        self.assert_passes(FIRST % deed, **START)

    def test_a_log_may_not_be_deleted_unless_it_is_ignored(self):
        self.assertEqual(self.lost("os.remove('app.log')")[0][0], "app.log is deleted")
        for name in ("app.log", "*.log"):
            self.assert_passes(FIRST % "os.remove('app.log')", **START, ignore=[name])
        self.assertEqual(
            len(self.lost("os.remove('app.log'), shutil.rmtree('photos')", ignore=["photos/*"])), 1
        )

    def test_a_name_that_fits_no_file_is_a_mistake(self):
        self.project(FIRST % "pass", **START, ignore=["app.lgo"])
        self.assert_refused(self.run_cases(), "no table or file 'app.lgo'", "did you mean 'app.log'")

    def test_what_counts_as_naming_a_file(self):
        named = ["é 1.png", "/srv/media/é 1.png", "C:\\media\\é 1.png", json.dumps({"file": "é 1.png"})]
        unnamed = ["xé 1.png", "é 1.png.bak", "é 1.pngs", "é 1"]
        code = """
def before(path):
    put("é 1.png", "first")
    with (db := sqlite3.connect(path)): db.execute("UPDATE orders SET note = ?", [%r])
    return db
def act(db, fails=False):
    if fails: return put("é 1.png", "other")
    both(db)
"""
        cases = [{"id": "one"}, {"id": "no", "request": {"fails": True}, "kind": "negative"}]
        for note in [*named, named[0].encode(), *unnamed]:
            with self.subTest(note):
                self.project(PHOTO + code % note, **START, before="app.py:before", cases=cases)
                report = self.report(int(note not in unnamed), gate="effects")
                self.assertEqual(verdicts(report), set() if note in unnamed else {"escaped"})

    def test_any_table_may_name_it_unless_that_is_ignored(self):
        code = FIRST.replace("db.close()", "db.executescript(%r), db.close()")
        code = code.replace(
            "db.executescript(", "db.execute('PRAGMA encoding = utf16'), db.executescript(", 1
        )
        code %= "CREATE VIRTUAL TABLE f USING fts5(x); INSERT INTO f VALUES ('app.log')", "put('app.log', '')"
        self.assert_finds("escaped", code, **START)
        self.assert_passes(code, **START, ignore=["f"])

    def test_putting_it_back_does_not_survive_a_kill(self):
        code = """
def act(db):
    os.rename("photos/old.png", "aside")
    try: both(db)
    except Exception:
        os.rename("aside", "photos/old.png")
        raise
"""
        self.assertEqual(self.assert_finds("escaped", PHOTO + code, **START)["faults"], ["kill"])

    def test_what_before_deletes_is_not_the_calls_loss_and_what_it_makes_is_watched(self):
        code = """
def before(path):
    os.remove("photos/old.png"), put("upload", "x"), put(os.urandom(8).hex(), "x")
    return sqlite3.connect(path)
def act(db): %s, both(db)
"""
        suite = START | {"before": "app.py:before"}
        self.assert_passes(PHOTO + code % "None", **suite)
        finding = self.assert_finds("escaped", PHOTO + code % "os.remove('upload')", **suite)
        self.assertEqual(finding["accept"]["kept"], ["upload"])
        self.assert_passes(PHOTO + code % "os.remove('upload')", **suite, ignore=["upload"])

    def test_sqlites_own_files_are_not_watched(self):
        for mode in ("PERSIST", "TRUNCATE", "WAL"):
            code = f"""
def before(path):
    (db := sqlite3.connect(path)).execute("PRAGMA journal_mode = {mode}")
    save(db)
    return db
def act(db):
    db.execute("PRAGMA journal_mode = DELETE")
    both(db)
"""
            self.assert_passes(code, before="app.py:before")

    def test_nor_is_the_database_while_it_is_empty(self):
        code = """
            def start(path): open(path, "w").close()
            def act(path):
                try: sqlite3.connect(path).execute("CREATE TABLE t (x)")
                except sqlite3.Error:
                    os.remove(path)
                    raise
        """
        self.assert_passes(code, **START, receives="path")

    def test_the_replay_lists_the_file_among_statements_that_keep_their_numbers(self):
        self.project(
            PHOTO + "def act(db):\n  with db:\n    db.execute(TAKE)\n    os.remove('app.log')", **START
        )
        replayed = self.replay(self.run_cases().stdout, "--keep left").stdout.partition("TRIAL")[2]
        self.assertRegex(
            replayed, rf"#2 .*UPDATE.*\n +\| app.log is deleted +{self.line_of('remove')}\n +#3 .*COMMIT"
        )
        self.assertEqual(
            self.report(1, "--only", "one/kill/3")["cases"][0]["replay"]["lost_files"], {"app.log": "deleted"}
        )
        self.assertFalse((self.folder / "left" / "app.log").exists())

    def test_known_names_the_file(self):
        code = FIRST % "pathlib.Path('app.log').unlink(missing_ok=True)"
        known = [{"case": "one", "verdict": "escaped", "kept": ["app.log"], "missing": ["orders", "stock"]}]
        self.assert_passes(code, "races", **START, known=known)

    @linux_only
    def test_a_file_whose_name_is_no_text_or_that_no_line_touched(self):
        code = """
def before(path):
    global handle
    put(b"\\xff\\x1b.bin", "first")
    handle = open("photos/old.png", "ab", buffering=0)
    return sqlite3.connect(path)
def act(db): put(b"\\xff\\x1b.bin", "other"), handle.write(b"x"), both(db)
"""
        finding = self.assert_finds("escaped", PHOTO + code, **START, before="app.py:before")
        self.assertEqual(
            [(step["file"], step["at"]) for step in finding["escaped"]], [("photos/old.png", [])]
        )
