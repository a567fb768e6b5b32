// Preloaded into the suite's origin, which would otherwise serve its folder on every interface.
const net = require("node:net");

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1");
};
