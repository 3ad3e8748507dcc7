// Publishes to itself, and prints the headers that arrived.
import { firstValueFrom } from "rxjs";
import { connect } from "@warren/rx";

const [url, name] = Deno.args;
await using bus = await connect(url);
const exchange = bus.fanout(name);
const heard = firstValueFrom(exchange.listen());
await exchange.publish("hello");
console.log(JSON.stringify((await heard).headers));
