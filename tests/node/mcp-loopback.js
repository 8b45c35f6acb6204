// Preloaded into a server that would listen on all interfaces: binds the server to a free loopback port and prints the
// URL.
import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`http://127.0.0.1:${this.address().port}`));
};
