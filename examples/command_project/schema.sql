CREATE TABLE tasks (id INTEGER PRIMARY KEY, text TEXT);
CREATE TABLE finished (text TEXT);
INSERT INTO tasks VALUES (1, 'buy tea');
