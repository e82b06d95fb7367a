-- This is Argo CD's health check for QLoraJobs. As with Flux, a sync waits for a job's first training step,
-- and not for the whole run.
local status = obj.status or {}
local message = status.message or "Waiting for the operator."
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator." }
end
-- A sync wave waits on Argo CD's own "Suspended" without end, so a suspended or queued job counts as healthy.
-- So does one that waits for another job's whole run.
local health = { Stalled = "Degraded", Suspended = "Healthy", Waiting = "Healthy", Ready = "Healthy" }
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" and health[condition.type] then
    return { status = health[condition.type], message = message }
  end
end
return { status = "Progressing", message = message }
