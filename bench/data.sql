-- Fifty tables. Each order's `reference` and each other table's last column is a marker that answers are checked by.
create table orders (
    id integer primary key,
    customer_id integer not null,
    status text not null,
    email text not null,
    city text not null,
    quantity smallint not null,
    total numeric(10, 2) not null,
    weight double precision not null,
    is_paid boolean not null,
    placed_at timestamptz not null,
    note text,
    reference text not null
);

insert into orders
select n,
       n * 31 % 5000,
       (array['placed', 'packed', 'shipped', 'delivered'])[1 + n % 4],
       'customer' || n * 31 % 5000 || '@example.com',
       (array['Lisbon', 'Nairobi', 'Osaka', 'São Paulo', 'Toronto'])[1 + n % 5],
       1 + n % 9,
       n * 37 % 100000 / 100.0,
       n % 997 / 8.0,
       n % 3 > 0,
       timestamptz '2024-01-01 00:00+00' + n * interval '97 seconds',
       case when n % 4 > 0 then 'Leave at door ' || n % 200 end,
       'ref-' || to_char(n, 'FM000000')
from generate_series(1, 200000) as n;

do $$
begin
    for n in 1..49 loop
        execute format(
            'create table table_%1$s (
                 id bigint primary key,
                 order_id integer not null references orders,
                 name text not null,
                 status text,
                 amount numeric(12, 2),
                 is_active boolean not null default true,
                 created_at timestamptz not null default now(),
                 field_%1$s text)',
            to_char(n, 'FM00'));
    end loop;
end $$;

-- The peers' login. Gatepost provisions its own.
create role peer login password 'peer';
grant select on all tables in schema public to peer;
