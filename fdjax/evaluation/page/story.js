// What happened in an episode, in a few sentences.

function story(episode) {
  if (episode.outcome === "unscored") return `It has no score, so nothing is known about it: ${episode.reason}.`;
  const { onset_frame: onset, alarm_frame: first, detection_frame: detection } = episode;
  const kind = [episode.category, episode.mode].filter(Boolean).join(": ");
  const parts = [];
  if (episode.success) parts.push("Succeeded.");
  if (episode.success === false) {
    parts.push(`Failed${kind && ` (${kind})`}${onset === null ? "" : ` from frame ${onset}, its onset`}.`);
  }
  const early = onset !== null && first !== null && first < onset;
  if (early) parts.push(`An alarm at frame ${first} came before the onset, and is no detection.`);
  const alarm = early ? detection : first;
  if (alarm !== null) {
    const delay = episode.time_to_alarm === null ? "" : `, ${episode.time_to_alarm.toFixed(1)} s after the onset`;
    parts.push(`Alarm at frame ${alarm}${delay}, from the channel “${episode.channel}”.`);
  }
  if (episode.explanation) parts.push(episode.explanation);
  if (alarm === null) {
    if (episode.alarm === false) parts.push("No alarm.");
    const where = `at frame ${episode.counted_peak_frame}, from the channel “${episode.counted_channel}”`;
    parts.push(`${onset === null ? "The" : "From the onset on, the"} peak is ${number(episode.counted_peak)} ${where}.`);
  }
  if (episode.used_for) {
    const effect = episode.outcome === "excluded" ? ", so it is in no figure" : "";
    parts.push(`The run used this recording for ${episode.used_for}${effect}.`);
  }
  return parts.join(" ");
}
