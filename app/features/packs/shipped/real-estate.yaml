name: real-estate
description: Search synthetic US home listings.
tools:
  - name: search_listings
    description: Search synthetic US home listings, cheapest first. Every filter is optional. No match gives no rows.
    parameters:
      - {name: state, type: string, required: false, description: "A state's name or code, e.g. Texas or TX"}
      - {name: city, type: string, required: false, description: "A city's name, e.g. Austin"}
      - {name: minPrice, type: number, required: false, minimum: 0, maximum: 1000000000, description: Lowest price in dollars}
      - {name: maxPrice, type: number, required: false, minimum: 0, maximum: 1000000000, description: Highest price in dollars}
      - {name: minBeds, type: integer, required: false, minimum: 0, maximum: 100, description: Fewest bedrooms}
      - {name: minBaths, type: number, required: false, minimum: 0, maximum: 100, description: Fewest bathrooms}
      - {name: status, type: string, required: false, enum: [for_sale, sold, ready_to_build], description: Only listings in this state of sale}
      - {name: limit, type: integer, default: 20, minimum: 1, maximum: 100, description: Most listings to return}
    statement: |
      select id, status, price, bed, bath, house_size, acre_lot, city, state, zip, prev_sold_date
      from listings
      where ($1::text is null or state = (select name from states where lower(trim($1)) in (lower(name), lower(code))))
        and ($2::text is null or lower(city) = lower(trim($2)))
        and ($3::numeric is null or price >= ceil($3)::integer)
        and ($4::numeric is null or price <= floor($4)::integer)
        and ($5::integer is null or bed >= $5)
        and ($6::numeric is null or bath >= ceil($6)::integer)
        and ($7::text is null or status = $7)
      order by price, id
      limit $8

  - name: get_listing_by_id
    description: Get one synthetic listing. An unknown ID gives no rows.
    parameters:
      - &id {name: id, type: integer, description: "The listing's ID, from search_listings"}
    statement: select * from listings where id = $1::bigint

  - name: market_statistics
    description: Listing counts and median prices in one state (city is null) and in each of its cities.
    parameters:
      - name: state
        type: string
        description: A state's name or code, e.g. Florida or FL
        ask: Which state's market do you want to see?
    statement: &state_market |
      select state, city, listings, for_sale, median_price, median_price_per_sqft
      from market
      where state = (select name from states where lower(trim($1)) in (lower(name), lower(code)))
      order by city nulls first

  - name: market_brief
    description: The ten states with the most homes for sale. Adds a written summary if the client has a model to lend.
    summarize: In three sentences, tell a home buyer how these synthetic state markets differ.
    statement: |
      select state, for_sale, median_price, median_price_per_sqft
      from market where state is not null and city is null
      order by for_sale desc limit 10

  - name: workspace_markets
    description: The markets of states that the open workspace folders are named after, or else the five largest.
    parameters:
      - {name: folders, type: list, default_from: roots, max_length: 100, description: "Folder paths. Default: the client's roots"}
    statement: |
      with named as (
        select name from states, unnest($1::text[]) as folder
        where lower(name) = regexp_replace(lower(substring(folder from '([^/]+)/*$')), '%20|[-_]', ' ', 'g'))
      select state, listings, for_sale, median_price, state in (table named) as from_workspace
      from market
      where state is not null and city is null and (state in (table named) or not exists (table named))
      order by listings desc
      limit (select coalesce(nullif(count(*), 0), 5) from named)

resources:
  - uri: listings://schema
    name: listings-schema
    description: The columns of the listings table.
    statement: |
      select attname as name, format_type(atttypid, atttypmod) as type, col_description(attrelid, attnum) as comment
      from pg_attribute where attrelid = 'listings'::regclass and attnum > 0 and not attisdropped
      order by attnum
    template: |
      # listings (synthetic data)
      {% for column in rows %}
      - {{ column.name }} {{ column.type }}{{ ": " ~ column.comment if column.comment else "" }}
      {% endfor %}

  - uri: listings://market/overview
    name: market-overview
    description: Listing counts and median prices for the country (state is null) and each state.
    statement: |
      select state, listings, for_sale, median_price, median_price_per_sqft
      from market where city is null order by state nulls first

  - uri: listings://market/{state}
    name: state-market
    description: Listing counts and median prices in one state and its cities.
    parameters:
      - &state
        name: state
        type: string
        description: A state's name or code
        complete: select name from states where starts_with(lower(name), lower($1)) order by name
    statement: *state_market
    listing: select name from states order by name

  - uri: listings://listing/{id}
    name: listing
    description: One synthetic listing.
    parameters: [*id]
    statement: select * from listings where id = $1::bigint

prompts:
  - name: budget_home_search
    description: Find the most home for a budget in one state.
    parameters:
      - {name: maxPrice, type: integer, minimum: 1, maximum: 1000000000, description: The budget in dollars}
      - *state
    queries:
      - name: homes
        parameters: [maxPrice, state]
        statement: |
          select id, price, bed, bath, house_size, city from listings
          where price <= $1 and status = 'for_sale' and bed is not null
            and state = (select name from states where lower(trim($2)) in (lower(name), lower(code)))
          order by price desc, id limit 10
      - {name: market, parameters: [state], statement: *state_market}
    messages:
      - template: |
          I want to buy a home in {{ state }} for at most ${{ maxPrice }}. The data below is synthetic.
          {% for row in market[:1] %}
          The median price there is ${{ row.median_price }}.
          {% endfor %}

          {% for home in homes %}
          - Listing {{ home.id }} in {{ home.city }}: ${{ home.price }}, {{ home.bed }} bed, {{ home.bath }} bath, {{ home.house_size }} sq ft
          {% else %}
          Nothing for sale fits. Suggest a budget or state that would work.
          {% endfor %}

          Recommend the best value and say why. Use search_listings to look further.

  - name: compare_listings
    description: Compare two listings with each other and with their cities.
    parameters:
      - {name: first, type: integer, description: One listing's ID}
      - {name: second, type: integer, description: The other listing's ID}
    queries:
      - name: homes
        parameters: [first, second]
        statement: |
          select l.*, m.median_price from listings l left join market m using (state, city)
          where id in ($1::bigint, $2::bigint) order by id
    messages:
      - template: |
          Compare listings {{ first }} and {{ second }} for a buyer. The data is synthetic, and NULL means not known.

          {% for home in homes %}
          - Listing {{ home.id }} ({{ home.status }}) in {{ home.city }}, {{ home.state }}: ${{ home.price }} against a city median of ${{ home.median_price }}; {{ home.bed }} bed, {{ home.bath }} bath, {{ home.house_size }} sq ft on {{ home.acre_lot }} acres
          {% endfor %}
          {% if homes | length < 2 %}
          Fewer than two of these listings exist. Say which is missing.
          {% endif %}
