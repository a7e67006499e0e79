-- Synthetic data: every value is computed from a row number.
create table listings (
    id integer primary key,
    status text not null,
    price integer not null,
    bed smallint,
    city text not null,
    state text not null
);
comment on table listings is 'Synthetic homes';
insert into listings
select n, case when n % 3 = 0 then 'sold' else 'for_sale' end, 90000 + n * 7919 % 600 * 1000, 1 + n % 5,
       (array['Austin', 'Tampa', 'Dayton', 'Boise'])[1 + n % 4], (array['Texas', 'Florida', 'Ohio', 'Idaho'])[1 + n % 4]
from generate_series(1, 2000) n;
analyze listings;
