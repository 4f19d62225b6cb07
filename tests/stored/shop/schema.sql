CREATE TABLE stock (sku TEXT PRIMARY KEY, quantity INTEGER NOT NULL CHECK (quantity >= 0));
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  sku TEXT NOT NULL REFERENCES stock,
  quantity INTEGER NOT NULL
);
INSERT INTO stock VALUES ('tea', 10), ('coffee', 4);
