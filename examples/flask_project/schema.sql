CREATE TABLE polls (name TEXT PRIMARY KEY, votes INTEGER NOT NULL);
CREATE TABLE ballots (poll TEXT REFERENCES polls, voter TEXT, PRIMARY KEY (poll, voter));
INSERT INTO polls VALUES ('lunch', 0);
