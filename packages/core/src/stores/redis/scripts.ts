import { ABANDONED_AFTER_MS } from "../../store/contract";

// A claim is a string: the holder's token, or DONE. It outlives its lease by ABANDONED_AFTER_MS, so the
// lease has lapsed when no more than that is left, and a late holder can still complete if nobody took over.
const DONE = "'.'";

/** Neighbouring keys mostly share a token and an action, so ARGV has (last key, token, action, ttl) per run. */
const forEachClaim = (before: string, body: string): string => `
local results, first = {}, 1
${before}
for at = 1, #ARGV, 4 do
  local last, token, action, ttl = tonumber(ARGV[at]), ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
  for i = first, last do
    local key = KEYS[i]${body}
  end
  first = last + 1
end
return table.concat(results)`;

/** Gives one letter per key: claimed, busy or done. `ioredis` sends it again if its reply was lost. */
export const CLAIM = forEachClaim(
  "",
  `
    if not redis.call('SET', key, token, 'NX', 'PX', ttl) then
      local holder = redis.call('GET', key)
      if holder == ${DONE} then results[i] = 'd'
      elseif holder ~= token and redis.call('PTTL', key) > ${ABANDONED_AFTER_MS} then results[i] = 'b'
      else redis.call('SET', key, token, 'PX', ttl) end
    end
    results[i] = results[i] or 'c'`,
);

/** Gives 1 or 0 per key. */
export const SETTLE = forEachClaim(
  "local holders = redis.call('MGET', unpack(KEYS))",
  `
    results[i] = holders[i] == token and '1' or '0'
    if holders[i] ~= token then
    elseif action == 'running' then redis.call('PEXPIRE', key, ttl)
    elseif action == 'done' and ttl ~= '0' then redis.call('PSETEX', key, ttl, ${DONE})
    else redis.call('DEL', key) end`,
);

// State is a hash of values (KEYS[1]) and a sorted set of their keys (KEYS[2]). A value travels behind
// "=", so that an empty string can mean none, whichever protocol the client speaks.

export const READ_STATE = `
local values = {}
for i, key in ipairs(ARGV) do
  local value = redis.call('HGET', KEYS[1], key)
  values[i] = value and '=' .. value or ''
end
return values`;

/** ARGV: the two ends of the range, and a limit. Gives keys and values in turn. */
export const LIST_STATE = `
local entries = {}
for i, key in ipairs(redis.call('ZRANGEBYLEX', KEYS[2], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
  entries[2 * i - 1], entries[2 * i] = key, redis.call('HGET', KEYS[1], key) or ''
end
return entries`;

/** ARGV: a key, a value and an expected value ("?" for any) per write. */
export const WRITE_STATE = `
for i = 1, #ARGV, 3 do
  if ARGV[i + 2] ~= '?' then
    local value = redis.call('HGET', KEYS[1], ARGV[i])
    if (value and '=' .. value or '') ~= ARGV[i + 2] then return 'conflict' end
  end
end
for i = 1, #ARGV, 3 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i]); redis.call('ZREM', KEYS[2], ARGV[i])
  else
    redis.call('HSET', KEYS[1], ARGV[i], string.sub(ARGV[i + 1], 2)); redis.call('ZADD', KEYS[2], 0, ARGV[i])
  end
end
return 'written'`;

/** Gives the format version, and the memory section of INFO where that is allowed. A script asks the right shard. */
export const SET_UP = `
redis.call('SET', KEYS[1], ARGV[1], 'NX')
local memory = redis.pcall('INFO', 'memory')
return { redis.call('GET', KEYS[1]), type(memory) == 'string' and memory or '' }`;
