-- Synthetic data: every value is computed from a row number.
create type order_status as enum ('pending', 'paid', 'shipped', 'delivered', 'cancelled');

create table customers (
    id integer primary key,
    name text not null,
    email text not null unique,
    country char(2) not null
);
create table products (
    sku text primary key,
    name text not null,
    price numeric(10, 2) not null check (price > 0)
);
create table orders (
    id text primary key,
    customer_id integer not null references customers,
    status order_status not null,
    total numeric(12, 2) not null,
    placed_at timestamptz not null
);
create table order_items (
    order_id text references orders,
    sku text references products,
    quantity integer not null check (quantity > 0),
    unit_price numeric(10, 2) not null,
    primary key (order_id, sku)
);
create index on orders (customer_id);
comment on table orders is 'Synthetic orders of a made-up shop';
comment on column orders.id is 'Such as ORD-1042';

insert into customers
select n, 'Customer ' || n, 'customer' || n || '@example.com', (array['US', 'DE', 'JP', 'BR', 'GB'])[1 + n % 5]
from generate_series(1, 60) n;

insert into products
select 'SKU-' || lpad(n::text, 3, '0'), name, 4.5 + n * n * 1.25
from unnest(array['Pencil set', 'Notebook', 'Mug', 'Cable tray', 'Desk lamp', 'Mouse', 'Keyboard', 'Headset',
                  'Webcam', 'Monitor arm', 'Dock', 'Office chair']) with ordinality as product(name, n);

insert into orders
select 'ORD-' || n, 1 + n * 7 % 60, (enum_range(null::order_status))[1 + (n * n + n / 7) % 5], 0,
       timestamptz '2026-01-01 09:00+00' + (n - 1000) * interval '17 hours'
from generate_series(1001, 1400) n;

insert into order_items
select 'ORD-' || n, sku, 1 + (n + line) % 3, price
from generate_series(1001, 1400) n, generate_series(0, n % 4) line, products
where sku = 'SKU-' || lpad((1 + (n + line * 5) % 12)::text, 3, '0');

update orders set total = (select sum(quantity * unit_price) from order_items where order_id = orders.id);
analyze customers, products, orders, order_items;
