-- The places are real. The weights, price levels and every listing are made up.
create table states (code text primary key, name text not null unique);

create temporary table place (code, name, weight, price_level, zip_start, cities) as values
    ('AL', 'Alabama', 15, 0.70, '35', '{Birmingham,Huntsville,Mobile}'),
    ('AK', 'Alaska', 2, 1.05, '99', '{Anchorage,Fairbanks,Juneau}'),
    ('AZ', 'Arizona', 30, 1.25, '85', '{Phoenix,Tucson,Mesa}'),
    ('AR', 'Arkansas', 10, 0.60, '72', '{Little Rock,Fayetteville,Fort Smith}'),
    ('CA', 'California', 100, 2.15, '92', '{Los Angeles,San Diego,Sacramento}'),
    ('CO', 'Colorado', 15, 1.60, '80', '{Denver,Colorado Springs,Boulder}'),
    ('CT', 'Connecticut', 8, 1.15, '06', '{Hartford,New Haven,Stamford}'),
    ('DE', 'Delaware', 4, 1.10, '19', '{Wilmington,Dover,Newark}'),
    ('FL', 'Florida', 110, 1.15, '33', '{Miami,Orlando,Tampa}'),
    ('GA', 'Georgia', 36, 0.95, '30', '{Atlanta,Savannah,Augusta}'),
    ('HI', 'Hawaii', 3, 2.30, '96', '{Honolulu,Hilo,Kailua}'),
    ('ID', 'Idaho', 8, 1.35, '83', '{Boise,Nampa,Idaho Falls}'),
    ('IL', 'Illinois', 38, 0.75, '60', '{Chicago,Peoria,Rockford}'),
    ('IN', 'Indiana', 12, 0.65, '46', '{Indianapolis,Fort Wayne,Evansville}'),
    ('IA', 'Iowa', 10, 0.60, '50', '{Des Moines,Cedar Rapids,Davenport}'),
    ('KS', 'Kansas', 7, 0.60, '66', '{Wichita,Topeka,Olathe}'),
    ('KY', 'Kentucky', 12, 0.62, '40', '{Louisville,Lexington,Bowling Green}'),
    ('LA', 'Louisiana', 12, 0.65, '70', '{New Orleans,Baton Rouge,Shreveport}'),
    ('ME', 'Maine', 4, 0.95, '04', '{Portland,Bangor,Lewiston}'),
    ('MD', 'Maryland', 20, 1.15, '21', '{Baltimore,Annapolis,Frederick}'),
    ('MA', 'Massachusetts', 17, 1.75, '02', '{Boston,Worcester,Cambridge}'),
    ('MI', 'Michigan', 20, 0.62, '48', '{Detroit,Grand Rapids,Lansing}'),
    ('MN', 'Minnesota', 19, 0.92, '55', '{Minneapolis,Saint Paul,Duluth}'),
    ('MS', 'Mississippi', 7, 0.52, '39', '{Jackson,Gulfport,Biloxi}'),
    ('MO', 'Missouri', 20, 0.62, '63', '{Kansas City,St. Louis,Springfield}'),
    ('MT', 'Montana', 5, 1.40, '59', '{Billings,Missoula,Bozeman}'),
    ('NE', 'Nebraska', 4, 0.72, '68', '{Omaha,Lincoln,Kearney}'),
    ('NV', 'Nevada', 8, 1.25, '89', '{Las Vegas,Reno,Henderson}'),
    ('NH', 'New Hampshire', 3, 1.20, '03', '{Manchester,Nashua,Concord}'),
    ('NJ', 'New Jersey', 21, 1.30, '07', '{Newark,Jersey City,Trenton}'),
    ('NM', 'New Mexico', 9, 0.80, '87', '{Albuquerque,Santa Fe,Las Cruces}'),
    ('NY', 'New York', 46, 1.25, '11', '{New York,Buffalo,Rochester}'),
    ('NC', 'North Carolina', 38, 0.92, '27', '{Charlotte,Raleigh,Durham}'),
    ('ND', 'North Dakota', 2, 0.70, '58', '{Fargo,Bismarck,Minot}'),
    ('OH', 'Ohio', 26, 0.55, '43', '{Columbus,Cleveland,Dayton}'),
    ('OK', 'Oklahoma', 16, 0.58, '73', '{Oklahoma City,Tulsa,Norman}'),
    ('OR', 'Oregon', 14, 1.45, '97', '{Portland,Eugene,Salem}'),
    ('PA', 'Pennsylvania', 35, 0.75, '17', '{Philadelphia,Pittsburgh,Erie}'),
    ('RI', 'Rhode Island', 4, 1.20, '02', '{Providence,Warwick,Newport}'),
    ('SC', 'South Carolina', 19, 0.85, '29', '{Charleston,Columbia,Greenville}'),
    ('SD', 'South Dakota', 2, 0.82, '57', '{Sioux Falls,Rapid City,Aberdeen}'),
    ('TN', 'Tennessee', 18, 0.92, '37', '{Nashville,Memphis,Knoxville}'),
    ('TX', 'Texas', 94, 0.95, '77', '{Houston,Dallas,Austin}'),
    ('UT', 'Utah', 7, 1.55, '84', '{Salt Lake City,Provo,Ogden}'),
    ('VT', 'Vermont', 2, 0.95, '05', '{Burlington,Rutland,Montpelier}'),
    ('VA', 'Virginia', 30, 1.12, '23', '{Richmond,Virginia Beach,Norfolk}'),
    ('WA', 'Washington', 28, 1.65, '98', '{Seattle,Spokane,Tacoma}'),
    ('WV', 'West Virginia', 5, 0.45, '25', '{Charleston,Huntington,Morgantown}'),
    ('WI', 'Wisconsin', 19, 0.72, '53', '{Milwaukee,Madison,Green Bay}'),
    ('WY', 'Wyoming', 2, 1.00, '82', '{Cheyenne,Casper,Laramie}');
insert into states select code, name from place;

create table listings (
    id integer not null,
    status text not null,
    price integer not null,
    bed smallint,
    bath smallint,
    house_size integer,
    acre_lot numeric(7, 2) not null,
    city text not null,
    state text not null,
    zip text not null,
    prev_sold_date date
);
comment on table listings is 'Synthetic US homes, from a seeded generator';
comment on column listings.status is 'for_sale, sold or ready_to_build';
comment on column listings.price is 'US dollars';
comment on column listings.house_size is 'Square feet. Null together with bed and bath';
comment on column listings.state is 'The full name, as in states.name';

-- A hash rather than random(), so that a listing depends only on its id and the seed.
create function pg_temp.draw(id integer, seed integer, stream integer) returns float8 language sql immutable
return ((hashint8extended(id::bigint * 16 + stream, seed) & 2147483647) + 0.5::float8) / 2147483648::float8;

create function pg_temp.bell(id integer, seed integer, stream integer) returns float8 language sql immutable
return sqrt(-2 * ln(pg_temp.draw(id, seed, stream))) * cos(2 * pi() * pg_temp.draw(id, seed, stream + 1));

-- One slot for each unit of weight, with price levels scaled so that the country's median is 325,000.
create temporary table slot as
select row_number() over (order by code)::integer - 1 as number, name, zip_start, cities::text[],
       (325000 * price_level / exp(avg(ln(price_level)) over ()))::float8 as median
from place, generate_series(1, weight);
analyze slot;

create procedure pg_temp.add_listings(first integer, last integer, seed integer) language sql as $$
    insert into listings
    select id,
           case when sale < 0.62 then 'for_sale' when sale < 0.99 then 'sold' else 'ready_to_build' end,
           greatest(10, round(median * exp(0.35 * size + 0.45 * pg_temp.bell(id, seed, 4)) / 1000)) * 1000,
           case when is_measured then greatest(1, round(3.2 + size)) end,
           case when is_measured then greatest(1, round(2.3 + 0.8 * size)) end,
           case when is_measured then round(1800 * exp(0.38 * size)) end,
           0.01 + 0.25 * exp(pg_temp.bell(id, seed, 6)),
           cities[1 + floor(spot * 3)], name, zip_start || lpad(floor(spot * 1000)::text, 3, '0'),
           case when sale < 0.99 and age < 0.7 then date '2026-01-01' - floor(age * 13000)::integer end
    from (select id, pg_temp.draw(id, seed, 0) as sale, pg_temp.draw(id, seed, 1) >= 0.2 as is_measured,
                 pg_temp.bell(id, seed, 2) as size, pg_temp.draw(id, seed, 8) as spot, pg_temp.draw(id, seed, 9) as age,
                 floor(pg_temp.draw(id, seed, 10) * (select count(*) from slot))::integer as number
          from generate_series(first, last) id offset 0) drawn
    join slot using (number)
$$;
