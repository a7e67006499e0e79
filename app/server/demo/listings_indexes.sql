set local maintenance_work_mem = '256MB';
set local work_mem = '64MB';

alter table listings add primary key (id);
-- The columns after the price let a search skip rows without visiting the table.
create index on listings (state, price, status, bed, bath, lower(city));
create index on listings (lower(city), price, status, bed, bath, state);
create index on listings (price, status, bed, bath);

create materialized view market as
select state, city, count(*) as listings, count(*) filter (where status = 'for_sale') as for_sale,
       percentile_disc(0.5) within group (order by price) as median_price,
       percentile_disc(0.5) within group (order by price / house_size) as median_price_per_sqft
from listings group by rollup (state, city);
comment on materialized view market is 'Synthetic totals by city, by state (city is null) and overall (both null)';

analyze states, listings, market;
