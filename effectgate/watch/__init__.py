"""`effectgate watch`: run the user's tests, and send each call that they make to gates/pipeline.py.

Runs in the main process; agent/ and startup/ run in the tests' processes.
May import: gates, judge, model, runner, snapshot, worker."""
