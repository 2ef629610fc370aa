// An episode's curve, heat and video stay base64 until it is selected. reels.py packs them.

const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

async function loadReel(id) {
  // The browser may still be reading the file. An element is whole once something follows it.
  while (document.readyState === "loading" && !byId(`reel-${id}`)?.nextSibling) {
    await new Promise((resume) => setTimeout(resume, 30));
  }
  const [data, video] = byId(`reel-${id}`).textContent.split(" ");
  const inflated = new Blob([bytes(data)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const reel = await new Response(inflated).json();
  return {
    ...reel,
    video: video ? new Blob([bytes(video)], { type: "video/mp4" }) : null,
    // A tick is a frame of the video, and a step is a score. The first ticks have no score.
    lead: reel.frames.length - reel.scores.length,
  };
}

// The first tick that shows this frame of the dataset, or a later one.
function tickAt(reel, frame) {
  const tick = reel.frames.findIndex((candidate) => candidate >= frame);
  return tick < 0 ? reel.frames.length - 1 : tick;
}
