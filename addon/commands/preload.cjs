// Loaded into Node apps by `dragoman run`. Node 20 reads no proxy variable, so connections to the hosts that Dragoman
// intercepts go to it instead, and name their host and the proxy's key in a first line.
// TLS is still checked against the real name.
"use strict";
const http = require("node:http");
const net = require("node:net");
const tls = require("node:tls");

const proxy = JSON.parse(process.env.DRAGOMAN_NODE || '{"intercept": []}');
const netConnect = net.connect;
const tlsConnect = tls.connect;

function globToRegExp(glob) {
  const escaped = glob.replace(/[^\w*]/g, "\\$&");
  return new RegExp(`^${escaped.replace(/\*/g, ".*")}$`, "i");
}

const patterns = proxy.intercept.map(globToRegExp);

// Both `connect` functions take (options) or (port, host, options), and then perhaps a callback.
function readArguments(args) {
  const positional = {};
  if (typeof args[0] !== "object") {
    positional.port = args[0];
    if (typeof args[1] === "string") positional.host = args[1];
  }
  const options = { ...positional, ...args.find((each) => each && typeof each === "object") };
  options.host ||= "localhost";
  return { options, callback: args.find((each) => typeof each === "function") };
}

function isIntercepted(options) {
  const port = Number(options.port);
  if (!port || options.socket || options.path) return false;
  if (options.host === proxy.host && port === proxy.port) return false;
  return patterns.some((pattern) => pattern.test(options.host) || pattern.test(`${options.host}:${port}`));
}

function connectToProxy(options) {
  const socket = netConnect({ ...options, host: proxy.host, port: proxy.port });
  socket.write(`DRAGOMAN-TO ${options.host} ${Number(options.port)} ${proxy.key}\n`);
  return socket;
}

tls.connect = function (...args) {
  const { options, callback } = readArguments(args);
  if (!isIntercepted(options)) return tlsConnect.apply(this, args);
  return tlsConnect({ ...options, socket: connectToProxy(options) }, callback);
};

net.connect = function (...args) {
  const { options, callback } = readArguments(args);
  if (!isIntercepted(options)) return netConnect.apply(this, args);
  const socket = connectToProxy(options);
  if (callback) socket.once("connect", callback);
  return socket;
};

net.createConnection = net.connect;
if (http.Agent.prototype.createConnection === netConnect) http.Agent.prototype.createConnection = net.connect;
require("node:module").syncBuiltinESMExports();
