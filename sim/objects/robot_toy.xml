<mujoco model="robot_toy">
  <default>
    <default class="robot_toy_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="robot_toy_grey"><geom rgba="0.56 0.58 0.62 1"/></default>
    <default class="robot_toy_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
    <default class="robot_toy_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="robot_toy_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
  </default>
  <worldbody>
    <body name="robot_toy">
      <!-- Feet and legs, in mid-stride -->
      <geom class="robot_toy_red" type="box" pos="0.055 0.055 0.02" size="0.07 0.04 0.02"/>
      <geom class="robot_toy_red" type="box" pos="-0.015 -0.055 0.02" size="0.07 0.04 0.02"/>
      <geom class="robot_toy_grey" type="cylinder" fromto="0.03 0.055 0.03 0 0.05 0.17" size="0.028"/>
      <geom class="robot_toy_grey" type="cylinder" fromto="-0.04 -0.055 0.03 0 -0.05 0.17" size="0.028"/>
      <!-- Torso and head -->
      <geom class="robot_toy_blue" type="box" pos="0 0 0.25" size="0.065 0.095 0.09"/>
      <geom class="robot_toy_black" type="cylinder" fromto="0 0 0.33 0 0 0.37" size="0.028"/>
      <geom class="robot_toy_grey" type="box" pos="0 0 0.405" size="0.055 0.065 0.048"/>
      <!-- Eyes, mouth and aerial -->
      <geom class="robot_toy_yellow" type="cylinder" fromto="0.05 0.03 0.418 0.066 0.03 0.418" size="0.02"/>
      <geom class="robot_toy_black" type="cylinder" fromto="0.05 -0.03 0.418 0.064 -0.03 0.418" size="0.014"/>
      <geom class="robot_toy_black" type="box" pos="0.052 0 0.377" size="0.01 0.034 0.01"/>
      <geom class="robot_toy_red" type="cylinder" fromto="-0.015 0.04 0.45 -0.015 0.055 0.51" size="0.012"/>
      <!-- Right arm reaching forward, left arm raised -->
      <geom class="robot_toy_grey" type="cylinder" fromto="-0.01 -0.118 0.305 0.13 -0.125 0.275" size="0.024"/>
      <geom class="robot_toy_red" type="box" pos="0.145 -0.126 0.272" size="0.024 0.028 0.03"/>
      <geom class="robot_toy_grey" type="cylinder" fromto="0 0.09 0.295 0 0.17 0.325" size="0.023"/>
      <geom class="robot_toy_grey" type="cylinder" fromto="0 0.16 0.31 0.015 0.185 0.41" size="0.021"/>
      <geom class="robot_toy_yellow" type="box" pos="0.017 0.188 0.425" size="0.026 0.026 0.024"/>
      <!-- Chest panel and button -->
      <geom class="robot_toy_yellow" type="box" pos="0.065 0.035 0.275" size="0.01 0.04 0.035"/>
      <geom class="robot_toy_red" type="cylinder" fromto="0.06 -0.045 0.205 0.08 -0.045 0.205" size="0.022"/>
      <!-- Tank and hatch on the back, badge on the left side -->
      <geom class="robot_toy_red" type="cylinder" fromto="-0.1 -0.04 0.19 -0.1 -0.04 0.35" size="0.042"/>
      <geom class="robot_toy_yellow" type="box" pos="-0.066 0.055 0.21" size="0.01 0.024 0.03"/>
      <geom class="robot_toy_black" type="box" pos="0.015 0.094 0.21" size="0.03 0.01 0.025"/>
    </body>
  </worldbody>
</mujoco>
