name: orders
description: Look up and cancel a shop's orders.
tools:
  - name: lookup_order
    description: Look up an order by its ID. Returns its status and total, with one row for each line item.
    parameters:
      - &order_id {name: order_id, type: string, description: "The order ID, e.g. ORD-1042"}
    statement: |
      select o.id as order_id, o.status, o.total, o.placed_at, i.sku, p.name as product, i.quantity, i.unit_price
      from orders o
      left join order_items i on i.order_id = o.id
      left join products p on p.sku = i.sku
      where o.id = upper(trim($1))
      order by i.sku

  - name: cancel_order
    description: Cancel an order that is pending or paid. It affects no rows once the order has shipped.
    parameters: [*order_id]
    statement: |
      update orders set status = 'cancelled'
      where id = upper(trim($1)) and status in ('pending', 'paid')
      returning id as order_id, status, total
