// Loaded before the reference server, which would otherwise listen on every interface.
import { Server } from "node:net";
import process from "node:process";

const listen = Server.prototype.listen;

/**
 * @this {Server}
 * @param {string} port
 * @param {() => void} ready
 * @returns {Server}
 */
function listenOnLoopback(port, ready) {
  this.once("listening", () => {
    const address = /** @type {import("node:net").AddressInfo} */ (this.address());
    process.stderr.write(`bound to ${address.port}\n`);
  });
  return Reflect.apply(listen, this, [Number(port), "127.0.0.1", ready]);
}

Object.assign(Server.prototype, { listen: listenOnLoopback });
