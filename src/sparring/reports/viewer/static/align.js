// Pairs up the items of two sequences, keeping both orders. An item that only one has is paired with nothing.

// The pairing with the most likeness. It takes time for each item of `left` times each of `right`.
export function likest(left, right, likeness) {
  const best = Array.from({ length: left.length + 1 }, () => new Uint32Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      best[i][j] = Math.max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + likeness(left[i], right[j]));
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < left.length || j < right.length;) {
    const gain = left[i] && right[j] ? likeness(left[i], right[j]) : 0;
    if (gain && best[i][j] === best[i + 1][j + 1] + gain) pairs.push([left[i++], right[j++]]);
    else if (left[i] && best[i][j] === best[i + 1][j]) pairs.push([left[i++], null]);
    else pairs.push([null, right[j++]]);
  }
  return pairs;
}

export function inOrder(left, right) {
  return Array.from({ length: Math.max(left.length, right.length) }, (_, index) => [left[index], right[index]]);
}

export function sharedStart(left, right, same) {
  let count = 0;
  while (count < Math.min(left.length, right.length) && same(left[count], right[count])) count++;
  return count;
}
