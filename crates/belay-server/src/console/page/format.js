// Numbers, times and values as people read them.

import { h } from "./dom.js";

const CLOCK = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clock = new Intl.DateTimeFormat(undefined, CLOCK);

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const time = (iso) => h("time", { datetime: iso, title: iso }, Date.parse(iso) ? clock.format(new Date(iso)) : iso);

export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** In whole seconds, by the browser's clock. Null once the time has come. */
export function timeLeft(iso) {
  const seconds = Math.ceil((Date.parse(iso) - Date.now()) / 1000);
  if (seconds <= 0) return null;
  if (seconds < 60) return `${seconds} s`;
  return seconds < 86400 ? duration(seconds * 1000) : `${Math.floor(seconds / 86400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

/** An app's record is called `app:NAME`, and that of a CDK stack with its dependencies `NAME+dependencies`. */
export const bareName = (record) => record.replace(/^app:|\+dependencies$/, "");

export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** A message, with what it has in backticks as code. */
export const message = (said) => said?.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", null, part) : part));

/** `UPDATE_COMPLETE` and `rolled-back` as `Update complete` and `Rolled back`. */
export const words = (code) => code[0].toUpperCase() + code.slice(1).toLowerCase().replace(/[_-]/g, " ");
