-- What scripts/run traces by default: load a table of orders, index it and summarise it.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, item TEXT, price REAL);

INSERT INTO orders
SELECT value,
       printf('customer-%05d', value * 7919 % 5003),
       printf('item-%08x-%.*c', value * 2654435761 % 4294967296, 10 + value % 30, 'x'),
       value % 997 / 10.0
FROM generate_series(1, 200000);

CREATE INDEX orders_by_item ON orders(item);

SELECT count(*) || ' customers; the largest spent ' || round(max(spent)) ||
       '; the longest list of items has ' || max(length(items)) || ' characters'
FROM (SELECT sum(price) AS spent, group_concat(item) AS items FROM orders GROUP BY customer);
