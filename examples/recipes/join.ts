// Publishes a shipment once both its order and its payment have come.
import { DatabaseSync } from "node:sqlite";
import { merge } from "rxjs";
import { connect, handle, json } from "@warren/rx";

type Shipment = { orderId: string; item: string; cents: number };

const db = new DatabaseSync("join.db", { timeout: 5000 });
db.exec(`
  CREATE TABLE IF NOT EXISTS orders (orderId TEXT PRIMARY KEY, item TEXT);
  CREATE TABLE IF NOT EXISTS payments (orderId TEXT PRIMARY KEY, cents INT)`);
const saveOrder = db.prepare("INSERT OR IGNORE INTO orders VALUES (?, ?)");
const savePayment = db.prepare("INSERT OR IGNORE INTO payments VALUES (?, ?)");
const joined = db.prepare("SELECT * FROM orders JOIN payments USING (orderId) WHERE orderId = ?");

/** Yields the order's shipment if both halves are stored, and nothing otherwise. */
function* shipmentOf(orderId: string) {
  yield* joined.all(orderId) as Shipment[];
}

const bus = await connect("amqp://localhost");
const orders = bus.queue("join.orders", { codec: json<{ orderId: string; item: string }>() });
const payments = bus.queue("join.payments", { codec: json<{ orderId: string; cents: number }>() });
const shipments = bus.queue("shipments", { codec: json<Shipment>() });

merge(
  orders.consume().pipe(handle(({ body }) => {
    saveOrder.run(body.orderId, body.item);
    return shipmentOf(body.orderId);
  })),
  payments.consume().pipe(handle(({ body }) => {
    savePayment.run(body.orderId, body.cents);
    return shipmentOf(body.orderId);
  })),
).subscribe(shipments.publisher({ id: (shipment) => shipment.orderId }));
