-- Sends a plan's calls in turn, and checks every answer against the request that it belongs to.
-- wrk does not say which request that was, so a request's number decides its key and comes back in its id.

local STRIDE = 7919 -- A prime, so that keys scatter and none repeats until all have been used.
local plan, threads = nil, {}

local function call_and_key(n)
    local call = plan.calls[n % #plan.calls + 1]
    return call, n * STRIDE % call.keys + 1
end

local function fault_in(status, body)
    if status ~= 200 then return "status " .. status end
    local id_at = body:find('"call#', 1, true)
    local n = id_at and tonumber(body:match("^%d+", id_at + 6))
    if not n or n <= plan.sent or n > sent then return "no id of a request" end
    if not body:find('"result":', 1, true) or body:find('"isError":true', 1, true) then return "an error" end

    local call, key = call_and_key(n)
    for _, template in ipairs(call.contains) do
        local text = template:gsub("@KEY@", key)
        if not body:find(text, 1, true) then return "no " .. text end
    end
    local markers, at = call.markers, 1
    if not markers then return end
    local format = "%s%0" .. markers.digits .. "d"
    for number = key, key + markers.count - 1 do
        local marker = format:format(markers.prefix, number)
        at = body:find(marker, at, true)
        if not at then return "no " .. marker .. " in its place" end
    end
    if body:find(markers.prefix, at + 1, true) then return "too many " .. markers.prefix .. " markers" end
end

function setup(thread)
    table.insert(threads, thread)
end

function init(arguments)
    plan = dofile(arguments[1])
    sent, wrong, example = plan.sent, 0, "" -- Globals, which is how done() can read them.
end

function request()
    sent = sent + 1
    local call, key = call_and_key(sent)
    return wrk.format("POST", nil, call.headers, (call.body:gsub("@(%u+)@", { KEY = key, N = sent })))
end

function response(status, _, body)
    local fault = fault_in(status, body)
    if fault then
        wrong, example = wrong + 1, fault .. ", in: " .. body:sub(1, 500):gsub("[^ -~]", "?")
    end
end

function done(summary, latency)
    local thread, errors = threads[1], summary.errors
    local figures = {
        thread:get("sent"),
        summary.requests,
        thread:get("wrong"),
        errors.connect + errors.read + errors.write + errors.timeout,
        summary.duration,
        latency:percentile(50),
        latency:percentile(99),
    }
    io.write("figures\n", table.concat(figures, " "), "\n", thread:get("example"))
end
