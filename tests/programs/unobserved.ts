// Publishes to an exchange that doesn't exist, and never looks at the publisher's `done`.
import { of } from "rxjs";
import { connect } from "@warren/rx";

const [url, exchange] = Deno.args;
const bus = await connect(url);
of("lost?").subscribe(bus.exchange(exchange).publisher());
